//! `subjail generate`: completions, man pages, schemas and a container's profiles.

use std::path::PathBuf;

use clap::CommandFactory;
use subjail_base::error::Context;
use subjail_base::{Report, Result};

use super::{Cli, agents, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
    /// Print the JSON schema of one kind of output
    Schema { of: Output },
    /// Print a security profile for a container that subjail is to run in
    ContainerProfile { kind: ContainerProfile },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum ContainerProfile {
    Seccomp,
    Apparmor,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Output {
    /// `--report` and `show --json`
    Report,
    /// What `codex run` and `codex resume` print
    Results,
    /// A line of `codex run --events`
    Event,
}

pub(super) fn run(command: Command) -> Result<u8> {
    let is_manual = matches!(command, Command::Man { .. });
    let mut cli = Cli::command().disable_help_subcommand(is_manual);
    cli.build();
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli, "subjail", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(cli, &folder))
            .cannot_with(|| format!("write man pages into `{}`", folder.display())),
        Command::ContainerProfile { kind } => output::print(match kind {
            ContainerProfile::Seccomp => include_str!("container-seccomp.json"),
            ContainerProfile::Apparmor => include_str!("container-apparmor"),
        }),
        Command::Schema { of: Output::Report } => {
            output::print_json(&schemars::schema_for!(Report))
        }
        Command::Schema { of: Output::Event } => output::print_json(&agents::event_schema()),
        Command::Schema { of: Output::Results } => output::print_json(&agents::results_schema()),
    }
    .map(|()| 0)
}
