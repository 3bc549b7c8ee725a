//! Hides what lies in the granted folders: secrets, the store, and whatever a pattern matches.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_base::{Result, text};
use subjail_changes::list::FileList;
use subjail_policy::{Mode, PathSet};

use super::Admitted;
use super::restrictions::Idle;
use super::search::{search, search_toolchains};
use super::secrets::Finder;
use crate::caller::Caller;
use crate::view::Toolchains;

impl Admitted {
    /// `cwd` is where the caller is.
    pub(crate) fn hide_what_is_there(&mut self, caller: &Caller, cwd: &Path) -> Result<()> {
        let (policy, store) = (&mut self.policy, caller.host.store.root());
        let confined_parent = caller.parent.as_ref().filter(|jail| jail.policy.mode < Mode::Full);
        // A jail's hidden paths are inherited, and what it made itself is no secret of the user's.
        let finds_secrets = policy.mode < Mode::Full && confined_parent.is_none();
        if finds_secrets && policy.can_read(store) {
            policy.hide.insert(store.to_owned());
        }
        let repository = self.repository.as_ref();
        if caller.parent.is_none() {
            let top = repository.map_or(&policy.workspace, |repository| &repository.top);
            // Only a pattern can reach far into a git folder.
            let complete = |list: FileList| match policy.patterns.is_empty() {
                true => Ok(list),
                false => list.with_git(store),
            };
            let list = FileList::of_host(top, store).and_then(complete);
            self.files = Some(Arc::new(list.cannot_with(|| format!("list `{}`", top.display()))?));
        }
        let matches = search(caller, policy, self.files.as_deref(), repository, finds_secrets)?;
        policy.hide.extend(&matches.hidden);
        policy.protect.extend(&matches.protected);

        self.named.take_if(|_| !finds_secrets);
        if let Some(named) = &self.named {
            let finder = Finder { caller, policy, named, files: self.files.as_deref() };
            let found = finder.find(&matches, repository, &self.credentials);
            self.notices.extend(found.notice(&policy.workspace, cwd));
            policy.hide.extend(found.hidden.iter());
            // A change to such a copy would drop the secrets from the real file. Git's own files
            // are never applied.
            let is_applied = |path: &&PathBuf| {
                !path.iter().any(|name| name == ".git")
                    && repository.is_none_or(|it| !path.starts_with(&it.common_dir))
            };
            policy.protect.extend(found.redacted.keys().filter(is_applied));
            self.secrets =
                found.hidden.iter().chain(found.redacted.keys().map(|it| &**it)).collect();
            self.redacted = found.redacted.into_iter().collect();
        } else if let Some(jail) = confined_parent {
            self.named = jail.layout.secrets.named.clone();
            policy.hide.extend(lock(&jail.layout.secrets.later).iter());
            // The jail may have changed its copy of git's configuration.
            let current = |(path, at_launch): &(PathBuf, Vec<u8>)| {
                let now = caller.open_file(path).and_then(text::read).map(String::into_bytes);
                (path.clone(), now.unwrap_or_else(|_| at_launch.clone()))
            };
            self.redacted = jail.layout.redacted.iter().map(current).collect();
        }

        self.read_only = policy.protect.clone();
        self.read_only.extend(&matches.unselected);
        let is_idle = |it: &Idle| it.name.as_ref().is_none_or(|name| !matches.names.contains(name));
        self.notices.extend(self.idle.drain(..).filter(is_idle).map(|idle| idle.notice));
        if matches.is_past_limit && policy.mode.is_writable() {
            let notice = "too many paths are read-only to mount each so; a write to one may \
                          succeed in the jail, and is left out of its changes";
            self.notices.push(notice.into());
        }
        Ok(())
    }

    /// Keeps the secrets in the user's own folders of programs out of `tools`.
    pub(crate) fn hide_in_toolchains(&self, caller: &Caller, tools: &mut Toolchains) {
        let Some(named) = self.named.as_ref().filter(|_| !tools.unknown.is_empty()) else { return };
        let mut policy = self.policy.clone();
        policy.read.extend(tools.unknown.iter());
        let matches = search_toolchains(caller, &policy, tools);
        let finder = Finder { caller, policy: &policy, named, files: None };
        let found = finder.find(&matches, None, &PathSet::default());
        // A link there may lead anywhere, and what it leads to has been judged in its own place.
        let is_inside = |path: &Path| tools.unknown.covers(path) && !self.policy.can_read(path);
        let hidden = found.hidden.iter().map(Path::to_owned).chain(matches.hidden);
        tools.secrets.extend(hidden.filter(|path| is_inside(path)));
        for (path, content) in found.redacted.into_iter().filter(|(path, _)| is_inside(path)) {
            tools.settings.entry(path).or_insert(content);
        }
    }
}
