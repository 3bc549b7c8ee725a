//! Turns a launcher's call of Codex into a request for a jailed child.

use std::ffi::OsString;
use std::io::sink;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::{Launcher, Options, Request, Switch};
use subjail_policy::{Mode, Policy};
use toml::{Table, Value};

use super::arguments::{Argument, has_flag, words};
use super::command_line::CommandLine;
use super::{Surroundings, lowering_note};
use crate::codex::session::{Find, LastMessage};
use crate::codex::{Agent, Session};

/// An agent for a jail of its own.
pub struct Delegated {
    pub request: Request,
    /// Says that the mode was lowered.
    pub note: Option<String>,
    last_message: Option<PathBuf>,
}

impl Delegated {
    pub(super) fn new(line: CommandLine, around: &Surroundings) -> Result<Self> {
        let ceiling = &around.policy;
        let settings = line.settings(around)?;
        let asked = line.asked_mode(&settings).unwrap_or_default();
        let mode = asked.min(ceiling.mode);
        let mut request = Request::new(Vec::<OsString>::new())?;
        let here = request.cwd.join(line.cd.clone().unwrap_or_default());
        let here = here.canonicalize().unwrap_or(here);
        let session = named_session(&line.passed, &here)?;
        let recorded = session.as_ref().filter(|_| line.cd.is_none());
        let workspace = recorded.map_or(here, |session| session.workspace.clone());

        let options = &mut request.options;
        options.sandbox = Some(mode);
        let is_outside = |path: &PathBuf| !path.starts_with(&workspace);
        options.read = ceiling.readable().iter().map(Path::to_owned).filter(is_outside).collect();
        let added = line.added.into_iter().map(|it| it.canonicalize().unwrap_or(it));
        let added = added.chain(writable_roots(&settings, ceiling)).filter(is_outside);
        if mode.is_writable() { &mut options.write } else { &mut options.read }.extend(added);
        grant_network(asked, &settings, ceiling, options);
        options.cd = Some(workspace);

        request.command = line.passed.into_iter().map(Argument::into_text).collect();
        let agent = Agent {
            session: session.map(|session| session.id),
            config: settings,
            attachments: line.attachments,
            ..Agent::default()
        };
        request.agent = Some(agent.to_request()?);
        let note = (mode < asked).then(|| lowering_note(asked, mode));
        Ok(Self { request, note, last_message: line.last_message })
    }

    /// Writes the file that `--output-last-message` named, once `run` has ended.
    pub fn deliver_last_message(&self, launcher: &Launcher, run: &str) -> Result<()> {
        let Some(path) = &self.last_message else { return Ok(()) };
        let mut message = Vec::new();
        if launcher.perform(LastMessage { run: run.to_owned() }, &mut message)? {
            std::fs::write(path, message).cannot_with(|| format!("write `{}`", path.display()))?;
        }
        Ok(())
    }
}

/// The session that `resume` or `fork` names.
fn named_session(arguments: &[Argument], here: &Path) -> Result<Option<Session>> {
    let words = words(arguments);
    let words = words.iter().map(String::as_str).skip_while(|word| ["exec", "e"].contains(word));
    let find = match words.collect::<Vec<_>>()[..] {
        ["resume" | "fork", ..] if has_flag(arguments, "--last") => {
            Find::Latest((!has_flag(arguments, "--all")).then(|| here.to_owned()))
        }
        ["resume" | "fork", id, ..] => Find::Named(id.to_owned()),
        _ => return Ok(None),
    };
    Launcher::nested().perform(find, &mut sink()).map(Some)
}

fn sandbox_setting<'a>(settings: &'a Table, key: &str) -> Option<&'a Value> {
    settings.get("sandbox_workspace_write")?.get(key)
}

/// A root that the launcher cannot write to either is lowered away like the mode.
fn writable_roots(settings: &Table, ceiling: &Policy) -> impl Iterator<Item = PathBuf> {
    let roots = sandbox_setting(settings, "writable_roots").and_then(Value::as_array);
    let roots = roots.into_iter().flatten().filter_map(Value::as_str).map(PathBuf::from);
    roots.filter(|root| ceiling.can_write(root))
}

/// A child gets the launcher's network and web search only if it asks for them.
fn grant_network(asked: Mode, settings: &Table, ceiling: &Policy, options: &mut Options) {
    let network = &ceiling.network;
    let wants_search = settings.get("web_search").is_some_and(|it| it.as_str() != Some("disabled"));
    options.web_search = wants_search && network.web_search;
    let wants_network = sandbox_setting(settings, "network_access") == Some(&Value::Boolean(true));
    if asked == Mode::Full || (wants_network && asked.is_writable()) {
        options.net = (network.on || ceiling.mode == Mode::Full).then_some(Switch::On);
        options.allow_host = network.hosts.iter().map(ToString::to_string).collect();
        options.host_port =
            network.host_ports.iter().copied().filter_map(NonZeroU16::new).collect();
    }
}
