//! What the stand-in does with an orchestrator's call of Claude Code.
//!
//! Its permission rules work in a jail, so they stay on the command line. The jail adds the one
//! thing that they cannot hold: a call that only plans, or whose role cannot edit, cannot write.

use std::ffi::OsString;
use std::io::sink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_launcher::{Launcher, Request};
use subjail_policy::Mode;
use toml::Table;

use super::provider::{BASE_URL, CLOUDS, is_on};
use super::{config, role, settings};
use crate::agent::Agent;
use crate::error::AgentError;
use crate::files::{self, variable};
use crate::kind::Kind;
use crate::role::{Catalog, Role};
use crate::session::Find;
use crate::wrap::{Call, Delegated, Surroundings, Wanted, fingerprint};

/// Subcommands and flags that start no agent.
const AGENTLESS: &str =
    "auth auto-mode doctor install mcp plugin plugins setup-token update upgrade";
const ONLY_ASKS: &[&str] = &["-h", "--help", "-v", "--version"];
/// Flags whose work would end with the jail, or happen outside it.
const ELSEWHERE: &[&str] = &[
    "--background",
    "--bg",
    "--cloud",
    "--remote-control",
    "--teleport",
    "--tmux",
    "--worktree",
    "-w",
];
/// Flags whose value may be a file of the orchestrator's.
const NAMING_FILES: &[&str] =
    &["--agents", "--append-system-prompt-file", "--mcp-config", "--system-prompt-file"];
/// The other flags that are read here, or whose value must not be taken for a flag.
const WITH_VALUE: &str = "--add-dir --agent --append-system-prompt --json-schema --permission-mode \
    --settings --system-prompt";

/// What a stand-in knows of the user's own Claude Code settings.
#[derive(Serialize, Deserialize)]
pub(super) struct UserChoices {
    provider: u64,
    variables: Vec<(String, String)>,
}

impl UserChoices {
    pub fn new(base_url: &str, variables: Vec<(String, String)>) -> Self {
        Self { provider: fingerprint(base_url), variables }
    }
}

/// A command line, with what concerns the jail taken out of it.
#[derive(Default)]
struct CommandLine {
    passed: Vec<OsString>,
    /// Its role, its settings, and the files that travel with it.
    agent: Agent,
    mode: Option<Mode>,
    session: Option<String>,
    continues: bool,
    added: Vec<PathBuf>,
}

pub(super) fn decide(line: &[OsString], around: &Surroundings) -> Result<Call> {
    let user: UserChoices = around.user()?;
    let mut command = Command::new(&around.binary);
    command.envs(user.variables).envs(settings::variables(&around.base_url));
    let words: Vec<_> =
        line.iter().take_while(|it| *it != "--").filter_map(|it| it.to_str()).collect();
    if words.first().is_some_and(|first| AGENTLESS.split(' ').any(|it| it == *first))
        || words.iter().any(|word| ONLY_ASKS.contains(word))
    {
        command.args(line);
        return Ok(Call::Direct(command));
    }
    let is_own = |url: &String| *url == around.base_url || fingerprint(url) == user.provider;
    let cloud = CLOUDS.iter().find(|name| variable(name).is_some_and(|it| is_on(&it)));
    let moved = variable(BASE_URL).filter(|url| !is_own(url)).map(|_| &BASE_URL);
    if let Some(name) = cloud.or(moved) {
        let asked_by = format!("`{name}`");
        return Err(AgentError::OtherProvider { agent: Kind::Claude, asked_by }.into());
    }

    let mut parsed = CommandLine::read(line, around.is_last_level())?;
    let config = &mut parsed.agent.config;
    let is_sandboxed = files::lookup(config, &["sandbox", "enabled"]) == Some(&true.into());
    config.retain(|key, _| !["sandbox", "disableAllHooks", "apiKeyHelper"].contains(&key));
    settings::check(config)?;
    let here = std::env::current_dir().cannot("find the current directory")?;
    let roles = Catalog::of_project(&role::FORMAT, &here, &Request::new(["claude"])?);
    if let Some(name) = &parsed.agent.role {
        parsed.agent.project_role = roles.find(name)?.cloned();
    }
    if around.is_last_level() {
        let file = parsed.agent.project_role.as_ref();
        let role: Option<Role> = file.map(role::FORMAT.interpret).transpose()?;
        around.check_shared(role.and_then(|role| role.highest_mode).or(parsed.mode))?;
        command.args(settings::flags(parsed.agent.config, &around.policy)).args(parsed.passed);
        return Ok(Call::Direct(command));
    }

    let find = match (parsed.session, parsed.continues) {
        (Some(name), _) => Some(Find::Named(name)),
        (None, continues) => continues.then(|| Find::Latest(Kind::Claude, Some(here.clone()))),
    };
    let session = find.map(|find| Launcher::nested().perform(find, &mut sink())).transpose()?;
    let is_headless =
        words.iter().any(|it| ["-p", "--print"].contains(it) || it.starts_with("--output-format"));
    let wanted = Wanted {
        arguments: parsed.passed,
        // Without a word on it, its own permission rules decide what it may edit.
        mode: parsed.mode.unwrap_or(around.policy.mode.min(Mode::WorkspaceWrite)),
        workspace: session.as_ref().map_or(here, |session| session.workspace.clone()),
        added: parsed.added,
        network: !is_sandboxed,
        web_search: true,
        last_message: None,
        agent: Agent {
            session: session.map(|session| session.id),
            model: variable("ANTHROPIC_MODEL"),
            is_interactive: !is_headless,
            ..parsed.agent
        },
    };
    Ok(Call::Delegated(Box::new(Delegated::new(wanted, around)?)))
}

impl CommandLine {
    /// If Claude Code `stays_here`, in this jail, it finds its own files and sessions.
    fn read(line: &[OsString], stays_here: bool) -> Result<Self> {
        let (mut parsed, mut rest) = (Self::default(), line.iter().peekable());
        let defines_roles = line.iter().any(|it| it.as_encoded_bytes().starts_with(b"--agents"));
        while let Some(word) = rest.next() {
            let text = word.to_str().unwrap_or_default();
            let (flag, attached) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
            let is_resume = matches!(flag, "-r" | "--resume")
                && (attached.is_some()
                    || rest.peek().is_some_and(|it| !it.as_encoded_bytes().starts_with(b"-")));
            let has_value =
                NAMING_FILES.contains(&flag) || WITH_VALUE.split(' ').any(|it| it == flag);
            let value = (has_value || is_resume)
                .then(|| attached.map(Into::into).or_else(|| rest.next().cloned()));
            let Some(mut value) = value.flatten() else {
                match flag {
                    "-c" | "--continue" if !stays_here => parsed.continues = true,
                    "--" => parsed.passed.extend([word].into_iter().chain(rest.by_ref()).cloned()),
                    _ if ELSEWHERE.contains(&flag) => return Err(elsewhere(flag)),
                    _ => parsed.passed.push(word.clone()),
                }
                if flag == "--dangerously-skip-permissions" {
                    parsed.mode.get_or_insert(Mode::Full);
                }
                continue;
            };
            let text = value.to_string_lossy().into_owned();
            match flag {
                "--settings" => {
                    files::merge(&mut parsed.agent.config, read_settings(&text)?);
                    continue;
                }
                "--permission-mode" if text == "plan" => parsed.mode = Some(Mode::ReadOnly),
                "--permission-mode" if text == "bypassPermissions" => {
                    parsed.mode = Some(Mode::Full)
                }
                "--agent" if !defines_roles => parsed.agent.role = Some(text),
                _ if stays_here => {}
                "-r" | "--resume" => {
                    parsed.session = Some(text);
                    continue;
                }
                "--add-dir" => parsed.added.push(value.clone().into()),
                _ if NAMING_FILES.contains(&flag) && Path::new(&value).is_file() => {
                    value = parsed.agent.attach(Kind::Claude, value.as_ref())?.into();
                }
                _ => {}
            }
            parsed.passed.extend([flag.into(), value]);
        }
        Ok(parsed)
    }
}

/// The value of `--settings`, which is JSON or the name of a file.
fn read_settings(value: &str) -> Result<Table> {
    if value.trim_start().starts_with('{') {
        return config::parse(value, "`--settings`");
    }
    let text = text::read_file(value.as_ref()).cannot_with(|| format!("read `{value}`"))?;
    config::parse(&text, &format!("`{value}`"))
}

fn elsewhere(flag: &str) -> Error {
    Error::refused(
        format!("with `{flag}`, Claude Code would work where its jail keeps nothing"),
        "leave it out; for a worktree, run `git worktree add DIR` and start Claude Code there",
    )
}
