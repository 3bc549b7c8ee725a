//! A run's change set: frozen when the run ends, and the same ever after.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use super::commits::{self, Commits};
use super::entry::{self, Entry};
use super::folder::{Folder, Status, if_present};
use super::ignore::Rules;
use super::scan::{Findings, Scanner, Stack};
use super::staging::{Purpose, Root, Staging};
use super::summary::Work;
use super::vault::{self, Name};
use super::view::{Disk, Layer, View};
use super::{renames, sensitive};
use crate::repository::Repository;

const CHANGES: &str = "changes";
const IGNORED: &str = "ignored";

/// What a scan needs to know of the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Context {
    pub policy: Policy,
    pub staging: Staging,
    pub store: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub context: Context,
    /// Ignored folders. They stay in the scratch until they are asked for.
    pub ignored: Vec<Name>,
    /// Folders that were not writable when the run found them.
    pub locked: Vec<Name>,
    pub commits: Vec<Commits>,
}

#[derive(Default)]
pub(crate) struct ChangeSet {
    pub header: Header,
    /// Sorted by path.
    pub entries: Vec<Entry>,
}

/// What is left of a run that has ended.
#[derive(Default)]
pub(crate) struct Frozen {
    pub work: Work,
    /// The run's folder holds a change set.
    pub is_stored: bool,
    /// The scratch and the layers under it are still needed.
    pub needs_layers: bool,
}

impl Context {
    pub(super) fn hides(&self, path: &Path) -> bool {
        // A stored policy has lost the bytes of a name that are not UTF-8.
        let hide = &self.policy.hide;
        hide.covers(path) || hide.covers((*path.to_string_lossy()).as_ref()) || path == self.store
    }

    pub(super) fn is_git_folder(&self, path: &Path) -> bool {
        self.staging.repository.as_ref().is_some_and(|it| path.starts_with(&it.common_dir))
    }

    /// The top of the workspace's repository, or else the workspace.
    pub fn top(&self) -> &Path {
        self.staging.repository.as_ref().map_or(&self.policy.workspace, |it| &it.top)
    }

    /// The folders whose writes were staged.
    pub fn file_roots(&self) -> impl Iterator<Item = &Root> {
        self.staging.roots.iter().filter(|root| root.purpose == Purpose::Files)
    }

    /// The root that holds one of `entries` and existed only in an enclosing jail.
    pub fn private_root(&self, entries: &[Entry]) -> Option<&Path> {
        let mut private = self.file_roots().filter(|root| root.is_private).map(|root| &*root.path);
        private.find(|root| entries.iter().any(|entry| entry.path.starts_with(root)))
    }
}

/// Every root of a run, open.
pub(super) struct Scene<'a> {
    pub context: &'a Context,
    pub stacks: Vec<(&'a Root, Stack)>,
}

impl<'a> Scene<'a> {
    pub fn open(context: &'a Context) -> io::Result<Self> {
        let stacks = context.staging.roots.iter().map(|root| Ok((root, Stack::open(root)?)));
        Ok(Self { context, stacks: stacks.collect::<io::Result<_>>()? })
    }

    /// The roots as one disk, each with the layers that `pick` gives.
    pub fn disk(&self, pick: impl Fn(&Stack) -> Vec<Layer>) -> Disk {
        Disk(
            self.stacks.iter().map(|(root, stack)| View::whole(&root.path, &pick(stack))).collect(),
        )
    }

    fn files(&self) -> impl Iterator<Item = &(&'a Root, Stack)> {
        self.stacks.iter().filter(|(root, _)| root.purpose == Purpose::Files)
    }

    fn scan(&self) -> io::Result<Findings> {
        let mut found = Findings::default();
        for (root, stack) in self.files() {
            let around = Repository::discover(&root.path).filter(|_| !root.is_private);
            let mut before = self.disk(|stack| stack.base.clone());
            for path in around.iter().flat_map(|it| [&it.top, &it.common_dir]) {
                if before.view(path).is_none() {
                    before.0.extend(Folder::open(path).map(|folder| View::live(path, folder)));
                }
            }
            let rules = Rules::starting_at(&before, &root.path, around.as_ref())?;
            Scanner::new(self.context, root, stack, &before).scan(rules, &mut found)?;
        }
        // A moved folder can hold tracked files under an ignore rule.
        let deleted = found.entries.iter().filter(|it| it.is_deletion() && it.before.is_folder());
        let names: HashSet<_> =
            deleted.filter_map(|it| Some(it.path.file_name()?.to_owned())).collect();
        let is_moved = |path: &mut PathBuf| path.file_name().is_some_and(|it| names.contains(it));
        let moved: Vec<_> = found.ignored.extract_if(.., is_moved).collect();
        self.expand(moved.iter().map(PathBuf::as_path), &mut found)?;
        self.finish(&mut found)?;
        Ok(found)
    }

    fn expand<'p>(
        &self,
        folders: impl Iterator<Item = &'p Path>,
        found: &mut Findings,
    ) -> io::Result<()> {
        let before = self.disk(|stack| stack.base.clone());
        for folder in folders {
            for (root, stack) in self.files().filter(|(root, _)| folder.starts_with(&root.path)) {
                Scanner::new(self.context, root, stack, &before).expand(folder, found)?;
            }
        }
        Ok(())
    }

    fn finish(&self, found: &mut Findings) -> io::Result<()> {
        let entries = &mut found.entries;
        if entries.is_empty() {
            return Ok(());
        }
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        renames::detect(entries)?;
        let deleted = entries.iter().filter(|it| it.is_deletion() && it.before.is_leaf()).count();
        // A file that was moved and then rewritten looks like an orphan too.
        if deleted == entries.iter().filter(|entry| entry.from.is_some()).count() {
            let orphans: HashSet<_> = found.orphans.iter().collect();
            for entry in entries.iter_mut().filter(|entry| entry.from.is_none()) {
                entry.base_unknown |= orphans.contains(&entry.path);
            }
        }
        let (after, policy) = (self.disk(Stack::all), &self.context.policy);
        let inside = policy.write.iter().chain([&*policy.workspace]).collect();
        for (root, _) in self.files() {
            sensitive::mark(entries, &root.path, &after, &inside, &found.hooks)?;
        }
        Ok(())
    }
}

/// Whether no scratch was written to. It is all that a run with no changes pays for.
fn is_untouched(staging: &Staging) -> io::Result<bool> {
    for root in &staging.roots {
        let Some((upper, _)) = &root.scratch else { continue };
        let upper = Folder::open(upper)?;
        if root.inherits || !upper.names()?.is_empty() || Status::of(&upper)?.mode != root.mode {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Finds what the run in `folder` changed, and stores it there. `label` names its git refs.
pub(crate) fn freeze(
    folder: &Path,
    store: &Path,
    policy: &Policy,
    staging: &Staging,
    label: &str,
) -> io::Result<Frozen> {
    if is_untouched(staging)? {
        return Ok(Frozen::default());
    }
    let context = Context { policy: policy.clone(), staging: staging.clone(), store: store.into() };
    let scene = Scene::open(&context)?;
    let Findings { entries, ignored, locked, git_dirs, mut left_out, .. } = scene.scan()?;
    let commits = commits::collect(&scene, git_dirs, folder, &mut left_out.commits)?;
    let (ignored_entries, plain): (Vec<_>, Vec<_>) =
        entries.iter().cloned().partition(|it| it.ignored);
    let work = Work {
        changes: entry::describe(&plain, &policy.workspace),
        ignored: ignored.len() + entry::shown(&ignored_entries).len(),
        commits: commits.iter().flat_map(|commits| commits.describe(label)).collect(),
        left_out,
        ..Work::default()
    };
    drop(plain);
    let needs_layers = !ignored.is_empty() || !commits.is_empty();
    let is_stored = needs_layers || !entries.is_empty();
    if is_stored {
        let names = |paths: Vec<PathBuf>| paths.into_iter().map(Name::new).collect();
        let header = Header { context, ignored: names(ignored), locked: names(locked), commits };
        // An earlier attempt may have been cut short after this step.
        if_present(std::fs::remove_dir_all(folder.join(CHANGES)))?;
        vault::write(&folder.join(CHANGES), &header, &entries)?;
    }
    Ok(Frozen { work, is_stored, needs_layers })
}

impl ChangeSet {
    /// The set of the run in `folder`, which is empty if the run changed nothing.
    pub fn load(folder: &Path) -> io::Result<Self> {
        if !folder.join(CHANGES).exists() {
            return Ok(Self::default());
        }
        vault::read(&folder.join(CHANGES)).map(|(header, entries)| Self { header, entries })
    }

    /// Whether ignored folders are still only in the scratch, which is never synced.
    pub fn has_unfrozen_folders(&self, folder: &Path) -> bool {
        !self.header.ignored.is_empty() && !folder.join(IGNORED).exists()
    }

    /// Adds what the ignored folders hold. They are walked and frozen on first use.
    pub fn add_ignored_folders(&mut self, folder: &Path) -> io::Result<()> {
        if self.header.ignored.is_empty() {
            return Ok(());
        }
        let path = folder.join(IGNORED);
        if !path.exists() {
            let (scene, mut found) = (Scene::open(&self.header.context)?, Findings::default());
            scene.expand(self.header.ignored.iter().map(Name::as_path), &mut found)?;
            scene.finish(&mut found)?;
            let locked: Vec<_> = found.locked.iter().map(Name::new).collect();
            // Another command may have got there first.
            vault::write(&path, &locked, &found.entries)
                .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
        }
        let (locked, entries): (Vec<Name>, _) = vault::read(&path)?;
        self.header.locked.extend(locked);
        self.entries.extend(entries);
        self.entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }
}
