//! What the store and the settings know of checks: the one that is saved, and the result of the last.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::tail::Tail;
use subjail_base::{Check, Result};
use subjail_changes::entry::Entry;
use subjail_changes::list::FileList;
use subjail_changes::name::Name;
use subjail_changes::node::Node;
use subjail_changes::repository::Repository;
use subjail_policy::PathSet;

use super::Verify;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::SelectedRun;
use crate::settings::{PROJECT_FILE, UserSettings, load_project};
use crate::store::{Claim, Run};

/// A result is kept in the store's history, which every command reads.
const STORED_OUTPUT_BYTES: usize = 2 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedCheck {
    /// If there are none, this folder's runs with changes.
    pub runs: Vec<String>,
    pub cwd: Name,
}

impl Operation for SavedCheck {
    const NAME: &'static str = "saved-check";
    type Reply = Option<String>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Option<String>> {
        let (catalog, settings) = (caller.catalog()?, UserSettings::load(&caller.host)?);
        let mut runs = catalog.find_all(&self.runs)?;
        if runs.is_empty() {
            runs.extend(catalog.runs_at(self.cwd.as_path(), Some(State::Pending)));
        }
        let mut commands = Vec::new();
        for run in runs {
            let profile = catalog.report(run)?.profile;
            let profile = profile.and_then(|name| settings.profile(&name).ok()?.verify.clone());
            // A jail's work is checked as a whole, when it is applied on the host.
            let command = match profile {
                None if caller.viewer().is_none() => {
                    projects_check(caller, &run.listing.workspace)?
                        .or(settings.defaults.verify.clone())
                }
                command => command,
            };
            commands.extend(command.filter(|it| !it.trim().is_empty() && !commands.contains(it)));
        }
        Ok(Verify::all_of(commands))
    }
}

/// The `verify` of the nearest project file, from the workspace up to the top of its repository.
fn projects_check(caller: &Caller, workspace: &Path) -> Result<Option<String>> {
    let top = Repository::discover(workspace).map_or(workspace.to_owned(), |it| it.top);
    for folder in workspace.ancestors().take_while(|folder| folder.starts_with(&top)) {
        let path = folder.join(PROJECT_FILE);
        if let Some(command) =
            load_project(&path, caller.open_file(&path))?.and_then(|it| it.verify)
        {
            return Ok(Some(command));
        }
    }
    Ok(None)
}

#[derive(Serialize, Deserialize)]
pub(super) struct RecordCheck {
    pub runs: Vec<String>,
    pub check: Check,
}

impl Operation for RecordCheck {
    const NAME: &'static str = "record-check";
    type Reply = ();

    fn perform(mut self, caller: &Caller, _: &mut dyn Write) -> Result<()> {
        for text in [&mut self.check.output, &mut self.check.command] {
            let mut end = Tail::new(STORED_OUTPUT_BYTES);
            end.push(text.as_bytes());
            *text = end.text();
        }
        let (_lock, catalog) = caller.lock(|catalog| {
            Ok(catalog.find_all(&self.runs)?.iter().map(|it| Claim::of_run(&it.listing)).collect())
        })?;
        self.check.together.retain(|id| catalog.get(id).is_some());
        let is_joint_failure = !self.check.passed && !self.check.together.is_empty();
        let mut changed = Vec::new();
        for run in catalog.find_all(&self.runs)? {
            run.check_ended()?;
            // That it fails among others must not hide that it fails alone.
            let fails_alone =
                run.listing.check.as_ref().is_some_and(|it| !it.passed && it.together.is_empty());
            if !(is_joint_failure && fails_alone) {
                let mut run = run.clone();
                run.listing.check = Some(self.check.clone());
                changed.push(run);
            }
        }
        caller.host.store.record(&changed).cannot("store the result of the check")
    }
}

/// The failed checks that speak against applying `chosen` together.
pub(super) fn failures<'a>(
    chosen: &'a [SelectedRun],
) -> impl Iterator<Item = (&'a Run, &'a Check)> {
    let is_chosen = |id: &String| chosen.iter().any(|part| part.run.listing.id == *id);
    let checks =
        chosen.iter().filter_map(|part| Some((part.run, part.run.listing.check.as_ref()?)));
    checks.filter(move |(_, check)| !check.passed && check.together.iter().all(is_chosen))
}

pub(super) fn hash_of(tree: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(tree)
}

/// A hash of what a check sees: the `steps` to write, and the other files of the runs' folders.
pub(super) fn fingerprint(
    caller: &Caller,
    chosen: &[SelectedRun],
    steps: &[Entry],
    skipped: &[Name],
) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for step in steps {
        (&step.path, std::mem::discriminant(&step.after)).hash(&mut hasher);
        if let Node::File(mode, _) | Node::Folder(mode) = step.after {
            mode.hash(&mut hasher);
        }
        // A larger file is never merged, so it is the run's own, frozen one.
        if let Some(content) = step.after.content() {
            (content.size(), content.bytes()?).hash(&mut hasher);
        }
    }
    let skipped: Vec<_> = skipped.iter().map(Name::as_path).collect();
    let roots = chosen.iter().flat_map(|part| part.header.context.file_roots());
    for root in roots.map(|root| &*root.path).collect::<PathSet>().iter() {
        let list = match caller.viewer() {
            None => FileList::of_host_afresh(root, caller.host.store.root())?,
            Some(_) => FileList::of_folder(caller.open_folder(root)?.into(), root)?,
        };
        list.fingerprint(&skipped).hash(&mut hasher);
    }
    Ok(hasher.finish())
}
