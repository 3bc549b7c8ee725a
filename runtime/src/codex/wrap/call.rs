//! Turns a launcher's call of Codex into a request for a jailed child.

use std::ffi::OsString;
use std::io::sink;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::Command;

use subjail_policy::{Mode, Policy};
use toml::{Table, Value};

use super::arguments::{Argument, split};
use super::{Screen, Surroundings, harmless_part, lowering_note, mode_in};
use crate::codex::agent::Attachment;
use crate::codex::furnishing::{attachment_path, codex_home};
use crate::codex::session::{Find, LAST_MESSAGE, LastMessage};
use crate::codex::{Agent, Session, settings};
use crate::error::Context;
use crate::{Error, Launcher, Options, Request, Result, Switch};

/// Subcommands that start no agent.
const AGENTLESS: &[&str] = &[
    "agents",
    "archive",
    "completion",
    "debug",
    "delete",
    "doctor",
    "exec-server",
    "features",
    "help",
    "login",
    "logout",
    "mcp",
    "migrate-nfs-db",
    "migrate-rollouts",
    "plugin",
    "queue",
    "remote-control",
    "sandbox",
    "unarchive",
    "update",
];

/// What to do for one start of the stand-in.
pub(crate) enum Call {
    /// `codex login status`, which launchers use as a check before they start.
    LoginStatus,
    /// Run the real Codex in this jail.
    Direct(Command),
    /// Run the real `codex app-server` in this jail, and screen the requests to it.
    AppServer(Command, Screen),
    Delegated(Box<Delegated>),
}

/// An agent for a jail of its own.
pub(crate) struct Delegated {
    pub request: Request,
    /// Says that the mode was lowered.
    pub note: Option<String>,
    last_message: Option<PathBuf>,
}

/// A command line, with all that concerns the sandbox taken out of it.
#[derive(Default)]
struct Parsed {
    /// Codex is to run in this jail, where the files and folders that it is given need no carrying.
    stays_here: bool,
    passed: Vec<Argument>,
    /// Asked for by a flag, which outranks the configuration.
    mode: Option<Mode>,
    bypasses: bool,
    overrides: Table,
    profile: Option<String>,
    cd: Option<PathBuf>,
    added: Vec<PathBuf>,
    attachments: Vec<Attachment>,
    last_message: Option<PathBuf>,
}

impl Call {
    pub fn new(line: &[OsString], around: &Surroundings) -> Result<Self> {
        let arguments = split(line);
        let words = words(&arguments);
        let first = words.first().map_or("", String::as_str);
        let is_flag = |names: &[&str]| names.iter().any(|name| has_flag(&arguments, name));
        if words == ["login", "status"] {
            return Ok(Self::LoginStatus);
        }
        let is_generator =
            first == "app-server" && words.get(1).is_some_and(|it| it.starts_with("generate-"));
        if is_flag(&["-h", "--help", "-V", "--version"])
            || AGENTLESS.contains(&first)
            || is_generator
        {
            let mut command = around.real_codex();
            command.args(line);
            return Ok(Self::Direct(command));
        }
        let parsed = Parsed::new(arguments, around.policy.limits.max_depth == Some(0))?;
        if first == "app-server" {
            return parsed.into_app_server(around);
        }
        if parsed.stays_here {
            return parsed.into_direct(around);
        }
        Ok(Self::Delegated(Box::new(parsed.into_child(around)?)))
    }
}

impl Parsed {
    fn new(arguments: Vec<Argument>, stays_here: bool) -> Result<Self> {
        let mut parsed = Self { stays_here, ..Self::default() };
        for argument in arguments {
            match argument {
                Argument::Valued(flag, value) => parsed.take_value(flag, value)?,
                Argument::Flag(flag) => match flag.to_str().unwrap_or_default() {
                    "--dangerously-bypass-approvals-and-sandbox" | "--yolo" => {
                        parsed.bypasses = true
                    }
                    "--full-auto" | "--approve-for-me" => {
                        parsed.mode.get_or_insert(Mode::WorkspaceWrite);
                    }
                    "--search" => drop(parsed.overrides.insert("web_search".into(), "live".into())),
                    // The child's only configuration is the one that leads to the gateway.
                    "--ignore-user-config" => {}
                    _ => parsed.passed.push(Argument::Flag(flag)),
                },
                word => parsed.passed.push(word),
            }
        }
        Ok(parsed)
    }

    fn take_value(&mut self, flag: &'static str, value: OsString) -> Result<()> {
        let text = value.to_string_lossy();
        match flag {
            "--sandbox" => {
                let mode = text.parse::<Mode>().map_err(|fix| {
                    Error::bad_input(
                        format!("invalid value `{text}` for `--sandbox`"),
                        fix.to_string(),
                    )
                })?;
                self.mode = Some(mode);
            }
            "--config" => settings::merge(&mut self.overrides, settings::parse_assignment(&text)?),
            "--profile" => self.profile = Some(text.into_owned()),
            "--ask-for-approval" => {}
            _ if self.stays_here => self.passed.push(Argument::Valued(flag, value)),
            "--cd" => self.cd = Some(value.into()),
            "--add-dir" => self.added.push(value.into()),
            "--output-schema" => self.attach(flag, Path::new(&value))?,
            "--image" if !Path::new(&value).is_file() => {
                text.split(',').try_for_each(|path| self.attach(flag, Path::new(path)))?;
            }
            "--image" => self.attach(flag, Path::new(&value))?,
            "--output-last-message" => {
                let inside = codex_home().join("sessions").join(LAST_MESSAGE);
                self.passed.push(Argument::Valued(flag, inside.into()));
                self.last_message = Some(value.into());
            }
            _ => self.passed.push(Argument::Valued(flag, value)),
        }
        Ok(())
    }

    /// A child has a `/tmp` of its own, so a file that the launcher names travels with the request.
    fn attach(&mut self, flag: &'static str, path: &Path) -> Result<()> {
        let attachment = Attachment::read(path)?;
        let inside = attachment_path(self.attachments.len(), &attachment.extension);
        self.passed.push(Argument::Valued(flag, inside.into()));
        self.attachments.push(attachment);
        Ok(())
    }

    /// The user's settings, under the launcher's own files, under its `--config` flags.
    fn settings(&self, around: &Surroundings) -> Result<Table> {
        let home = std::env::var_os("CODEX_HOME").map(PathBuf::from);
        let home = home.or(std::env::home_dir().map(|home| home.join(".codex")));
        let home = home.filter(|home| *home != codex_home());
        let read = |name: &str| match &home {
            Some(home) => settings::read(&home.join(name)).map(|all| all.map(harmless_part)),
            None => Ok(None),
        };
        let mut layers = Vec::from_iter(read("config.toml")?);
        if let Some(name) = &self.profile {
            let profile =
                read(&format!("{name}.config.toml"))?.or(around.profiles.get(name).cloned());
            layers.push(profile.ok_or_else(|| {
                let fix = format!("create `{name}.config.toml` in your Codex folder");
                Error::bad_input(format!("Codex has no profile `{name}`"), fix)
            })?);
        }
        let mut all = around.asked.clone();
        for layer in layers.into_iter().chain([self.overrides.clone()]) {
            if mode_in(&layer).is_some() {
                all.retain(|key, _| key != "sandbox_mode" && key != "default_permissions");
            }
            settings::merge(&mut all, layer);
        }
        Ok(all)
    }

    fn asked_mode(&self, settings: &Table) -> Option<Mode> {
        self.bypasses.then_some(Mode::Full).or(self.mode).or(mode_in(settings))
    }

    fn into_app_server(self, around: &Surroundings) -> Result<Call> {
        let is_elsewhere = |argument: &Argument| match argument {
            Argument::Valued("--listen", address) => address != "stdio://",
            Argument::Word(word) => word != "app-server",
            _ => false,
        };
        if self.passed.iter().any(is_elsewhere) {
            return Err(Error::refused(
                "under `subjail wrap`, `codex app-server` serves only its own stdio",
                "start it with `--listen stdio://` and no subcommand",
            ));
        }
        let settings = self.settings(around)?;
        let screen = Screen::new(around.policy.mode, self.asked_mode(&settings));
        Ok(Call::AppServer(self.into_command(&settings, around), screen))
    }

    /// With no level of delegation left, Codex can have this jail's mode and no other: its own
    /// sandbox cannot start here, and every command would fail.
    fn into_direct(self, around: &Surroundings) -> Result<Call> {
        let settings = self.settings(around)?;
        let mode = around.policy.mode;
        if let Some(asked) = self.asked_mode(&settings).filter(|asked| *asked < mode) {
            return Err(Error::refused(
                format!(
                    "a `{asked}` Codex needs a jail of its own, and this `{mode}` jail may start none"
                ),
                "allow one more level, as in `subjail wrap --max-depth 2` or `subjail codex run --max-depth 1`",
            ));
        }
        Ok(Call::Direct(self.into_command(&settings, around)))
    }

    fn into_command(self, settings: &Table, around: &Surroundings) -> Command {
        let mut command = around.real_codex();
        for (key, value) in settings.iter().filter(|(key, _)| !settings::is_reserved(key)) {
            command.arg(format!("--config={key}={value}"));
        }
        command.args(self.passed.into_iter().map(Argument::into_text));
        command
    }

    fn into_child(mut self, around: &Surroundings) -> Result<Delegated> {
        let ceiling = &around.policy;
        let settings = self.settings(around)?;
        let asked = self.asked_mode(&settings).unwrap_or_default();
        let mode = asked.min(ceiling.mode);
        let mut request = Request::new(Vec::<OsString>::new())?;
        let here = request.cwd.join(self.cd.clone().unwrap_or_default());
        let session = self.session(&here)?;
        let workspace =
            session.as_ref().filter(|_| self.cd.is_none()).map(|it| it.workspace.clone());
        let workspace = workspace.unwrap_or_else(|| here.canonicalize().unwrap_or(here));

        let options = &mut request.options;
        options.sandbox = Some(mode);
        options.read = ceiling
            .readable()
            .iter()
            .filter(|it| !it.starts_with(&workspace))
            .map(Path::to_owned)
            .collect();
        let setting =
            |key| settings.get("sandbox_workspace_write").and_then(|table| table.get(key));
        let roots = setting("writable_roots").and_then(Value::as_array).into_iter().flatten();
        // A root that the launcher cannot write to either is lowered away like the mode.
        let roots =
            roots.filter_map(Value::as_str).map(PathBuf::from).filter(|it| ceiling.can_write(it));
        let added =
            self.added.iter().map(|it| it.canonicalize().unwrap_or(it.clone())).chain(roots);
        let added = added.filter(|it| !it.starts_with(&workspace));
        if mode.is_writable() { &mut options.write } else { &mut options.read }.extend(added);
        let wants_network = setting("network_access").and_then(Value::as_bool) == Some(true);
        if asked == Mode::Full || (wants_network && asked.is_writable()) {
            share_network(ceiling, options);
        }
        let wants_search =
            settings.get("web_search").is_some_and(|it| it.as_str() != Some("disabled"));
        options.web_search = wants_search && ceiling.network.web_search;
        options.cd = Some(workspace);

        request.command = self.passed.into_iter().map(Argument::into_text).collect();
        request.agent = Some(Agent {
            session: session.map(|session| session.id),
            config: settings,
            attachments: self.attachments,
            ..Agent::default()
        });
        let note = (mode < asked).then(|| lowering_note(asked, mode));
        Ok(Delegated { request, note, last_message: self.last_message })
    }

    /// The session that `resume` or `fork` names.
    fn session(&mut self, here: &Path) -> Result<Option<Session>> {
        let words = words(&self.passed);
        let words =
            words.iter().map(String::as_str).skip_while(|word| ["exec", "e"].contains(word));
        let find = match words.collect::<Vec<_>>()[..] {
            ["resume" | "fork", ..] if has_flag(&self.passed, "--last") => {
                Find::Latest(here.canonicalize().ok().filter(|_| !has_flag(&self.passed, "--all")))
            }
            ["resume" | "fork", id, ..] => Find::Named(id.to_owned()),
            _ => return Ok(None),
        };
        Launcher::new()?.perform(find, &mut sink()).map(Some)
    }
}

impl Delegated {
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

fn share_network(ceiling: &Policy, options: &mut Options) {
    let network = &ceiling.network;
    options.net = (network.on || ceiling.mode == Mode::Full).then_some(Switch::On);
    options.allow_host = network.hosts.iter().map(ToString::to_string).collect();
    options.host_port = network.host_ports.iter().copied().filter_map(NonZeroU16::new).collect();
}

/// The words before any `--`.
fn words(arguments: &[Argument]) -> Vec<String> {
    let before = arguments.iter().take_while(|it| **it != Argument::Flag("--".into()));
    let word = |argument: &Argument| match argument {
        Argument::Word(word) => Some(word.to_string_lossy().into_owned()),
        _ => None,
    };
    before.filter_map(word).collect()
}

fn has_flag(arguments: &[Argument], name: &str) -> bool {
    arguments.contains(&Argument::Flag(name.into()))
}
