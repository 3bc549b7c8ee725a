//! Reads what an orchestrator's call of Codex wants for a jailed child.

use std::io::sink;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::Launcher;
use subjail_policy::Mode;
use toml::Value;

use super::arguments::{Argument, has_flag, words};
use super::command_line::CommandLine;
use crate::agent::Agent;
use crate::files::lookup;
use crate::kind::Kind;
use crate::session::{Find, Session};
use crate::wrap::{Surroundings, Wanted};

pub(super) fn wanted(line: CommandLine, around: &Surroundings) -> Result<Wanted> {
    let settings = line.settings(around)?;
    let first_word = words(&line.passed).into_iter().next().unwrap_or_default();
    let is_interactive = !["exec", "e", "review"].contains(&first_word.as_str());
    // Codex's terminal interface writes unless told otherwise, and `exec` does not.
    let default = if is_interactive { around.policy.mode } else { Mode::ReadOnly };
    let asked = line.asked_mode(&settings);
    let mode = asked.unwrap_or(default);

    let here = std::env::current_dir().cannot("find the current directory")?;
    let here = here.join(line.cd.clone().unwrap_or_default());
    let here = here.canonicalize().unwrap_or(here);
    let session = named_session(&line.passed, &here)?;
    let recorded = session.as_ref().filter(|_| line.cd.is_none());
    let workspace = recorded.map_or(here, |session| session.workspace.clone());

    let of_sandbox = |key| lookup(&settings, &["sandbox_workspace_write", key]);
    let roots = of_sandbox("writable_roots").and_then(Value::as_array).into_iter().flatten();
    // A root that the orchestrator cannot write to either is lowered away like the mode.
    let roots = roots.filter_map(Value::as_str).map(PathBuf::from);
    let roots = roots.filter(|root| around.policy.can_write(root));
    let is_open_chat = is_interactive && asked.is_none();
    let wants_network = of_sandbox("network_access") == Some(&Value::Boolean(true));
    let search = settings.get("web_search");
    Ok(Wanted {
        arguments: line.passed.into_iter().map(Argument::into_text).collect(),
        mode,
        workspace,
        added: line.added.into_iter().chain(roots).collect(),
        network: is_open_chat || mode == Mode::Full || (wants_network && mode.is_writable()),
        web_search: search.map_or(is_open_chat, |it| it.as_str() != Some("disabled")),
        last_message: line.last_message,
        agent: Agent {
            session: session.map(|session| session.id),
            config: settings,
            is_interactive,
            ..line.agent
        },
    })
}

/// The session that `resume` or `fork` names.
fn named_session(arguments: &[Argument], here: &Path) -> Result<Option<Session>> {
    let words = words(arguments);
    let words = words.iter().map(String::as_str).skip_while(|word| ["exec", "e"].contains(word));
    let find = match words.collect::<Vec<_>>()[..] {
        ["resume" | "fork", ..] if has_flag(arguments, "--last") => {
            Find::Latest(Kind::Codex, (!has_flag(arguments, "--all")).then(|| here.to_owned()))
        }
        ["resume" | "fork", id, ..] => Find::Named(id.to_owned()),
        _ => return Ok(None),
    };
    Launcher::nested().perform(find, &mut sink()).map(Some)
}
