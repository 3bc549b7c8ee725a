//! A run's change set: frozen when the run ends, and the same ever after.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::Work;
use subjail_policy::Policy;

use super::commits::{self, Commits};
use super::entry::{self, Entry};
use super::folder::{Folder, Status, if_present};
use super::name::Name;
use super::root::Purpose;
use super::run_layers::{Context, RunLayers};
use super::scan::Findings;
use super::set_file;
use super::staging::Staging;

const CHANGES: &str = "changes";
const IGNORED: &str = "ignored";

#[derive(Default, Serialize, Deserialize)]
pub struct Header {
    pub context: Context,
    /// Ignored folders. They stay in the scratch until they are asked for.
    pub ignored: Vec<Name>,
    /// Folders that were not writable when the run found them.
    pub locked: Vec<Name>,
    pub commits: Vec<Commits>,
    /// The workspace's repository names its objects by SHA-256.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sha256: bool,
}

#[derive(Default)]
pub struct ChangeSet {
    pub header: Header,
    /// Sorted by path.
    pub entries: Vec<Entry>,
}

/// What is left of a run that has ended.
#[derive(Default)]
pub struct Frozen {
    pub work: Work,
    /// The run's folder holds a change set.
    pub is_stored: bool,
    /// It holds more than the names of ignored folders, which are themselves never synced.
    pub is_synced: bool,
    /// The scratch and the layers under it are still needed.
    pub needs_layers: bool,
}

/// Whether no scratch was written to. It is all that a run with no changes pays for.
fn is_untouched(staging: &Staging) -> io::Result<bool> {
    for root in staging.roots.iter().filter(|root| root.purpose != Purpose::Read) {
        let Some((upper, _)) = &root.scratch else { continue };
        let upper = Folder::open(upper)?;
        if root.inherits || !upper.names()?.is_empty() || Status::of(&upper)?.mode != root.mode {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Finds what the run in `folder` changed, and stores it there. `label` names its git refs.
pub fn freeze(
    folder: &Path,
    store: &Path,
    policy: &Policy,
    staging: &Staging,
    label: &str,
) -> io::Result<Frozen> {
    if is_untouched(staging)? {
        return Ok(Frozen::default());
    }
    let mut staging = staging.clone();
    let thrown_away = staging.roots.iter_mut().filter(|root| root.purpose == Purpose::Read);
    thrown_away.for_each(|root| root.scratch = None);
    let context = Context { policy: policy.clone(), staging, store: store.into() };
    let run_layers = RunLayers::open(&context)?;
    let mut found = run_layers.survey()?;
    if crate::half_moved::put_back(&context, &found.entries) {
        found = RunLayers::open(&context)?.survey()?;
    }
    let Findings { entries, ignored, locked, git_dirs, mut left_out, is_sha256, .. } = found;
    let (ignored_entries, plain): (Vec<_>, Vec<_>) =
        entries.iter().cloned().partition(|it| it.ignored);
    let unshown = ignored_entries.iter().filter(|it| it.after.is_leaf()).map(|it| &it.path);
    let unshown = unshown.chain(&ignored).map(PathBuf::as_path).collect();
    let (commits, mut committed) =
        commits::collect(&run_layers, git_dirs, &unshown, folder, &mut left_out)?;
    committed.retain(|file| entry::position(&plain, &file.path).is_err());
    if !committed.is_empty() {
        set_file::publish(&folder.join(commits::OTHER_FILES), &(), &committed)?;
    }
    // This moves the ignored folders, so it comes after all that reads files in them.
    let run_layers =
        if run_layers.keep_ignored(&ignored)? { RunLayers::open(&context)? } else { run_layers };
    let work = Work {
        changes: entry::describe(&plain, &policy.workspace),
        ignored: ignored.len() + entry::shown(&ignored_entries).len(),
        ignored_paths: crate::ignored_paths::describe(&run_layers, &ignored, &ignored_entries)?,
        commits: commits.iter().flat_map(|commits| commits.describe(label)).collect(),
        left_out,
        ..Work::default()
    };
    drop(plain);
    let needs_layers = !ignored.is_empty() || !commits.is_empty();
    let is_stored = needs_layers || !entries.is_empty();
    let is_synced = !entries.is_empty() || !commits.is_empty();
    if is_stored {
        let names = |paths: Vec<PathBuf>| paths.into_iter().map(Name::new).collect();
        let (ignored, locked) = (names(ignored), names(locked));
        let header = Header { context, ignored, locked, commits, is_sha256 };
        // An earlier attempt may have been cut short after this step.
        if_present(std::fs::remove_dir_all(folder.join(CHANGES)))?;
        let unsynced = set_file::draft(&folder.join(CHANGES), &header, &entries)?;
        if is_synced {
            super::parallel::sync(&unsynced)?;
        }
    }
    Ok(Frozen { work, is_stored, is_synced, needs_layers })
}

impl ChangeSet {
    /// The set of the run in `folder`, which is empty if the run changed nothing.
    pub fn load(folder: &Path) -> io::Result<Self> {
        if !folder.join(CHANGES).exists() {
            return Ok(Self::default());
        }
        set_file::read(&folder.join(CHANGES)).map(|(header, entries)| Self { header, entries })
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
            let folders = self.header.ignored.iter().map(Name::as_path);
            let found = RunLayers::open(&self.header.context)?.survey_ignored(folders)?;
            let locked: Vec<_> = found.locked.iter().map(Name::new).collect();
            // Another command may have got there first.
            set_file::publish(&path, &locked, &found.entries)?;
        }
        let (locked, entries): (Vec<Name>, _) = set_file::read(&path)?;
        self.header.locked.extend(locked);
        self.entries.extend(entries);
        self.entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }
}
