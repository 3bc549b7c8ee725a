//! Visits what the granted folders hold: from the workspace's list where that has it, and by
//! reading folders elsewhere.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use subjail_base::secrets::{is_package_folder, is_secret_folder};
use subjail_changes::list::{FileList, Kind, Listed};

use crate::caller::Caller;
use crate::probe::entries_of;

/// How many entries of one ignored folder are searched for secrets, the shallowest first. A larger
/// one is a build's output, which every launch would otherwise pay for.
const IGNORED_ENTRIES: usize = 5_000;

pub(super) struct Found<'a> {
    pub path: &'a Path,
    pub kind: Kind,
    pub is_ignored: bool,
    /// It lies in a folder that people keep only secrets in.
    pub in_secret_folder: bool,
}

pub(super) trait Visitor {
    /// Says whether to go on into `found`, if it is a folder.
    fn visit(&mut self, found: &Found) -> bool;

    /// Whether a pattern could match in `folder`, which must then be read whatever its size.
    fn needs(&self, folder: &Path) -> bool;

    /// A child could still open the names that it guesses in `folder`.
    fn cannot_list(&mut self, folder: &Path);
}

/// A folder to read, and what holds for all that is in it.
#[derive(Clone, Default)]
pub(super) struct Pending {
    pub path: PathBuf,
    pub is_ignored: bool,
    pub is_secret: bool,
    /// It is searched only for patterns.
    pub is_uninteresting: bool,
}

pub(super) struct Walk<'a> {
    pub caller: &'a Caller,
    /// The folders on the way to the workspace are not secret, whatever their names.
    pub workspace: &'a Path,
}

impl Walk<'_> {
    /// `entries` are some or all of those in `list`.
    pub fn list<'l>(
        &self,
        list: &FileList,
        entries: impl Iterator<Item = Listed<'l>>,
        visitor: &mut impl Visitor,
    ) {
        let (mut folder, mut path) = (None, PathBuf::new());
        // The folders that the visitor turned down, and the secret ones. There are few of each.
        let (mut skipped, mut secret) = (subjail_policy::PathSet::default(), Vec::<PathBuf>::new());
        let (mut is_skipped, mut in_secret_folder, mut is_deep_in_git) = (false, false, false);
        for entry in entries {
            if folder.replace(entry.folder.as_os_str()) != Some(entry.folder.as_os_str()) {
                path = list.top().iter().chain(entry.folder).collect();
                is_skipped = skipped.covers(&path);
                in_secret_folder = secret.iter().any(|folder| path.starts_with(folder));
                is_deep_in_git = is_below_git_folder(&path) && !visitor.needs(&path);
            }
            if is_skipped || is_deep_in_git {
                continue;
            }
            path.push(entry.name);
            let (kind, is_ignored) = (entry.kind, entry.is_ignored);
            let goes_on = visitor.visit(&Found { path: &path, kind, is_ignored, in_secret_folder });
            if matches!(kind, Kind::Folder | Kind::Unlisted) {
                let above =
                    Pending { is_ignored, is_secret: in_secret_folder, ..Pending::default() };
                let inner = self.enter(&above, &path);
                if !goes_on || inner.is_uninteresting && !visitor.needs(&path) {
                    skipped.insert(path.clone());
                } else if kind == Kind::Unlisted {
                    self.folder(inner, visitor);
                } else if inner.is_secret && !in_secret_folder {
                    secret.push(inner.path);
                }
            }
            path.pop();
        }
    }

    /// Reads `top` and the folders in it.
    pub fn folder(&self, top: Pending, visitor: &mut impl Visitor) {
        let budget = if top.is_ignored && !top.is_secret { IGNORED_ENTRIES } else { usize::MAX };
        self.top_of_folder(top, budget, visitor);
    }

    /// Reads `top`, and the shallowest folders in it until `budget` entries have been seen.
    pub fn top_of_folder(&self, top: Pending, mut budget: usize, visitor: &mut impl Visitor) {
        let mut pending = VecDeque::from([top]);
        while let Some(folder) = pending.pop_front() {
            let is_wanted = !folder.is_uninteresting && (budget > 0 || folder.is_secret);
            if is_wanted || visitor.needs(&folder.path) {
                budget = budget.saturating_sub(self.read_one(&folder, visitor, &mut pending));
            }
        }
    }

    /// Visits the entries of `folder`, adds those to go on into to `pending`, and counts them all.
    pub fn read_one(
        &self,
        folder: &Pending,
        visitor: &mut impl Visitor,
        pending: &mut impl Extend<Pending>,
    ) -> usize {
        let entries = self.read(&folder.path).unwrap_or_else(|error| {
            match error.kind() {
                io::ErrorKind::PermissionDenied => visitor.cannot_list(&folder.path),
                _ => log::debug!("not searching `{}`: {error}", folder.path.display()),
            }
            Vec::new()
        });
        // Cargo put everything there itself. The mark alone is not enough, as a child can make one.
        let is_cache = folder.path.ends_with("target")
            && entries.iter().any(|(path, _)| path.ends_with("CACHEDIR.TAG"));
        let &Pending { is_ignored, is_secret: in_secret_folder, .. } = folder;
        for (path, kind) in &entries {
            let found = Found { path, kind: *kind, is_ignored, in_secret_folder };
            if visitor.visit(&found) && *kind == Kind::Folder {
                let mut inner = self.enter(folder, path);
                inner.is_uninteresting |= is_cache;
                pending.extend([inner]);
            }
        }
        entries.len()
    }

    pub fn enter(&self, above: &Pending, path: &Path) -> Pending {
        let is_on_the_way = || self.workspace.starts_with(path);
        Pending {
            path: path.to_owned(),
            is_ignored: above.is_ignored,
            is_secret: above.is_secret || is_secret_folder(path) && !is_on_the_way(),
            is_uninteresting: above.is_uninteresting
                || is_below_git_folder(path)
                || is_package_folder(path) && !is_on_the_way(),
        }
    }

    fn read(&self, path: &Path) -> io::Result<Vec<(PathBuf, Kind)>> {
        let entries = entries_of(self.caller.open_folder(path)?.as_fd(), |_, _| true)?;
        let kind_of = |kind| match kind {
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            _ => Kind::File,
        };
        Ok(entries.into_iter().map(|(name, kind)| (path.join(name), kind_of(kind))).collect())
    }
}

/// Logins lie only at the top of a `.git` folder, and in configuration that is found another way.
pub(super) fn is_below_git_folder(folder: &Path) -> bool {
    folder.parent().is_some_and(|above| above.iter().any(|name| name == ".git"))
}
