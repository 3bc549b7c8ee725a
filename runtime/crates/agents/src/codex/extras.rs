//! What is put into a jail for Codex: a home of its own, with no credential in it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use subjail_base::error::Context;
use subjail_base::{Result, text};
use subjail_launcher::Request;
use subjail_launcher::plan::{Instructions, JailExtras};
use subjail_policy::Policy;
use toml::Table;

use super::install::Install;
use super::role::Role;
use super::session::Claim;
use super::settings::{self, UserSettings};
use super::wrap::{Surroundings, copies};
use super::{Agent, FOLDER, briefing, databases};

/// The jail's `CODEX_HOME`.
pub(super) fn codex_home() -> PathBuf {
    Path::new(FOLDER).join("home")
}

/// Where the jail finds the agent's attachment number `index`.
pub(super) fn attachment_path(index: usize, extension: &str) -> PathBuf {
    let plain: String = extension.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    Path::new(FOLDER).join(format!("attachment-{index}.{plain}"))
}

/// Where the jail finds a part of the real Codex.
fn moved(part: &Path) -> PathBuf {
    Path::new(FOLDER).join("real").join(part.strip_prefix("/").unwrap_or(part))
}

/// Adds Codex's needs to a jail.
pub(super) struct ExtrasBuilder<'a>(&'a mut JailExtras);

/// Codex alone, with none of the user's set-up, and with its databases in `draft`.
pub(super) fn for_databases(
    install: &Install,
    draft: &Path,
    request: &Request,
    policy: &Policy,
    gateway_url: &str,
) -> Result<JailExtras> {
    let config = settings::for_child([], policy, gateway_url)?;
    let kept = vec![(draft.to_owned(), databases::folder())];
    let files = vec![(codex_home().join("config.toml"), config.into())];
    let mut extras = JailExtras { files, kept, ..JailExtras::default() };
    let mut builder = ExtrasBuilder::new(&mut extras);
    builder.add_codex(install);
    builder.run_codex(install, request);
    Ok(extras)
}

impl<'a> ExtrasBuilder<'a> {
    pub(super) fn new(extras: &'a mut JailExtras) -> Self {
        extras.private.push(FOLDER.into());
        Self(extras)
    }

    /// The user's settings, under the role's, under the agent's own.
    pub(super) fn add_settings(
        &mut self,
        user: &UserSettings,
        role: Option<Role>,
        agent: Option<&Agent>,
        policy: &Policy,
        gateway_url: &str,
    ) -> Result<()> {
        let (private, public) = match role {
            Some(Role { is_private: true, settings, .. }) => (settings, None),
            role => (Table::new(), role.map(|role| role.settings)),
        };
        // Only the user's own files may name what is copied in: the rest is read inside the jail.
        let mut own = user.carried();
        settings::merge(&mut own, private);
        settings::relocate_files(&mut own, |key, named| {
            let path = settings::resolve(&user.home, named);
            let content = text::read_file(&path)
                .cannot_with(|| format!("read `{}`, your Codex `{key}`", path.display()))?;
            self.0.files.push((codex_home().join(key), content.into()));
            Ok(codex_home().join(key))
        })?;
        let layers = [own].into_iter().chain(public).chain(agent.map(Agent::layer));
        let config = settings::for_child(layers, policy, gateway_url)?;
        self.0.files.push((codex_home().join("config.toml"), config.into()));
        Ok(())
    }

    pub(super) fn add_instructions(&mut self, user: &UserSettings, policy: &Policy) -> Result<()> {
        let own = user.instructions()?;
        let parts: Vec<_> = own.into_iter().chain([briefing::for_policy(policy)]).collect();
        // Codex reads this file anew when a session is resumed.
        self.0.instructions.push(Instructions {
            path: codex_home().join("AGENTS.md"),
            text: parts.join("\n\n"),
            on_conflicts: briefing::for_conflicts,
        });
        Ok(())
    }

    pub(super) fn add_skills(&mut self, user: &UserSettings, home: &Path, policy: &Policy) {
        let mut names = HashSet::new();
        for folder in [user.home.join("skills"), home.join(".agents/skills")] {
            let Ok(folder) = folder.canonicalize() else { continue };
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let Ok(skill) = entry.path().canonicalize() else { continue };
                let name = entry.file_name();
                let is_wanted = skill.is_dir()
                    && !name.as_encoded_bytes().starts_with(b".")
                    && !policy.hide.covers(&skill)
                    && (skill.starts_with(&folder) || skill.join("SKILL.md").is_file());
                if is_wanted && names.insert(name.clone()) {
                    let shown = if skill.starts_with(&folder) { &folder } else { &skill };
                    if !self.0.shown.contains(shown) {
                        self.0.shown.push(shown.clone());
                    }
                    self.0.links.push((codex_home().join("skills").join(name), skill));
                }
            }
        }
    }

    /// Shows the real Codex, at a place that no stand-in covers.
    pub(super) fn add_codex(&mut self, install: &Install) {
        self.0
            .shown_at
            .extend(install.parts().into_iter().map(|part| (part.clone(), moved(&part))));
    }

    /// Covers each Codex that the jail could run.
    pub(super) fn add_stand_ins(
        &mut self,
        install: &Install,
        user: &UserSettings,
        request: &Request,
        policy: &Policy,
    ) -> Result<()> {
        self.0.shown.extend(install.packages.iter().cloned().chain(install.parts()));
        // An agent that may start no jail is spared the search for further copies.
        let is_launcher = request.wrap || policy.limits.max_depth != Some(0);
        let mut binaries =
            if is_launcher { copies::find(request, &policy.workspace) } else { BTreeSet::new() };
        binaries.insert(install.binary.clone());
        self.0.stand_ins.extend(binaries);
        self.0.files.push(Surroundings::new(moved(&install.binary), user, policy).to_file()?);
        Ok(())
    }

    pub(super) fn add_agent(
        &mut self,
        install: &Install,
        agent: &Agent,
        request: &Request,
        session: Claim,
    ) -> Result<()> {
        self.run_codex(install, request);
        let arguments = request.command.iter().map(|word| word.to_string_lossy().into_owned());
        self.0.title = Some(match &agent.headline {
            Some(headline) => vec!["codex:".into(), headline.clone()],
            None => ["codex".into()].into_iter().chain(arguments).collect(),
        });
        for (index, attachment) in agent.attachments.iter().enumerate() {
            self.0
                .files
                .push((attachment_path(index, &attachment.extension), attachment.content()?));
        }
        self.0.kept.push((session.stored.kept(), codex_home().join("sessions")));
        self.0.held = Some(Box::new(session));
        Ok(())
    }

    fn run_codex(&mut self, install: &Install, request: &Request) {
        let program = moved(&install.binary).into();
        self.0.command = Some([program].into_iter().chain(request.command.clone()).collect());
        self.0.variables.push(("CODEX_HOME".into(), codex_home().into()));
    }
}
