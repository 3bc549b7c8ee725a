//! One apply between its plan and its write: where it may write, its commits, and its record.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use subjail_policy::{PathSet, Policy};

use super::apply::Land;
use super::{Conflict, Flagged, HeldBack, State};
use crate::changes::commits::Commits;
use crate::changes::entry::{Entry, name_in};
use crate::changes::folder::{Folder, if_present};
use crate::changes::git::Git;
use crate::changes::merge::Plan;
use crate::changes::node::{Content, Node};
use crate::changes::vault;
use crate::changes::view::{Disk, View};
use crate::error::Context;
use crate::launcher::Local;
use crate::report::NewCommits;
use crate::selection::{self, Chosen};
use crate::store::{self, Catalog, Journal, Lock, NewRef, Run, Undo};
use crate::{Error, ErrorKind, Result};

/// How many earlier applies are searched for the other side of a conflict.
const MAX_SEARCHED_APPLIES: usize = 20;

pub(super) struct Landing<'a> {
    local: &'a Local,
    catalog: &'a Catalog<'a>,
    chosen: &'a [Chosen<'a>],
    land: &'a Land,
    disk: Disk,
    pub plan: Plan,
    pub commits: Vec<NewCommits>,
    /// For the host's git: each pack to index, by repository, and the refs to make.
    packs: Vec<(PathBuf, PathBuf)>,
    refs: Vec<NewRef>,
}

/// The caller's own view of `roots`.
pub(super) fn open_disk<'p>(local: &Local, roots: impl Iterator<Item = &'p Path>) -> Result<Disk> {
    let open = |root: &Path| {
        let folder = local.open_folder(root).cannot_with(|| format!("open `{}`", root.display()));
        let hint = "put the folder back, or take the changes from `subjail diff`";
        Ok(View::live(root, folder.map_err(|error| error.hint(hint))?))
    };
    roots.collect::<PathSet>().iter().map(open).collect::<Result<_>>().map(Disk)
}

impl<'a> Landing<'a> {
    pub fn plan(
        local: &'a Local,
        catalog: &'a Catalog,
        chosen: &'a [Chosen],
        land: &'a Land,
    ) -> Result<Self> {
        let (disk, plan, commits, packs, refs) = Default::default();
        let mut landing = Self { local, catalog, chosen, land, disk, plan, commits, packs, refs };
        let mut roots = Vec::new();
        for part in chosen {
            landing.check_is_not_private(part)?;
            let holds_change =
                |root: &&Path| part.entries.iter().any(|it| it.path.starts_with(root));
            roots.extend(part.header.context.file_roots().map(|it| &*it.path).filter(holds_change));
            if local.viewer().is_some() {
                roots.extend(landing.commits_of(part).map(|commits| &*commits.repository));
            }
        }
        landing.disk = open_disk(local, roots.into_iter())?;
        let mut git_files = Vec::new();
        for part in chosen {
            git_files.push(landing.plan_commits(part).cannot("read the run's commits")?);
        }
        let merged = selection::merge_onto(&landing.disk, catalog, chosen, land.apply.strategy());
        let plan = merged.and_then(|mut merger| {
            for (index, files) in git_files.iter().enumerate() {
                merger.add(index, files, false)?;
            }
            merger.finish()
        });
        landing.plan = plan.cannot("merge the changes")?;
        landing.check_may_write()?;
        Ok(landing)
    }

    pub fn workspace(&self) -> &Path {
        self.chosen.first().map_or("/".as_ref(), |part| &part.run.listing.workspace)
    }

    fn check_is_not_private(&self, part: &Chosen) -> Result<()> {
        match part.header.context.private_root(&part.entries) {
            Some(root) if part.run.listing.parent.as_deref() != self.local.viewer() => {
                let (label, root) = (part.run.listing.label(), root.display());
                Err(Error::refused(
                    format!("`{label}` changed `{root}`, a folder that only its parent jail had"),
                    format!("take the changes from `subjail diff {label}`"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn may_write(&self, path: &Path) -> bool {
        // A jail's mounts hold it to the rest of its policy.
        let is_open = |policy: &Policy| !policy.hide.covers(path) && !policy.protect.covers(path);
        self.land.apply.ceiling.as_ref().is_none_or(|ceiling| ceiling.can_write(path))
            && self.local.enclosure.as_ref().is_none_or(|jail| is_open(&jail.policy))
            && !path.starts_with(self.catalog.store.root())
    }

    fn check_may_write(&self) -> Result<()> {
        let steps = &self.plan.steps;
        if let Some(step) = steps.iter().find(|step| !self.may_write(&step.path)) {
            return Err(Error::refused(
                format!("the caller may not write to `{}`", step.path.display()),
                "apply only the other paths, or apply from outside the caller's sandbox",
            ));
        }
        // A folder that the run itself had to unlock is unlocked for it; one locked since is not.
        let locked = self.chosen.iter().flat_map(|part| &part.header.locked).map(|it| it.as_path());
        let mut passed: HashSet<_> = locked.chain(steps.iter().map(|step| &*step.path)).collect();
        for folder in steps.iter().filter_map(|step| step.path.parent()) {
            if passed.insert(folder)
                && matches!(self.disk.node(folder), Ok(Node::Folder(mode)) if mode & 0o300 != 0o300)
                && !rustix::process::geteuid().is_root()
            {
                let folder = folder.display();
                let cause = format!(
                    "cannot write to `{folder}`, so nothing was written: Permission denied"
                );
                return Err(
                    Error::new(ErrorKind::Failed, cause).hint("make it writable, and apply again")
                );
            }
        }
        Ok(())
    }

    fn commits_of(&self, part: &'a Chosen) -> impl Iterator<Item = &'a Commits> {
        let is_due = self.land.scope.paths.is_empty() && !part.run.has_applied_commits();
        let may_write = |it: &Commits| self.may_write(&it.repository.join("refs/subjail"));
        let is_allowed = part.header.commits.iter().all(may_write);
        part.header.commits.iter().filter(move |_| is_due && is_allowed)
    }

    /// Plans the refs. In a jail they and their packs are plain files, which this returns: the
    /// host's git must not run on a folder that a child can write to.
    fn plan_commits(&mut self, part: &'a Chosen) -> io::Result<Vec<Entry>> {
        let mut files = Vec::new();
        for commits in self.commits_of(part).collect::<Vec<_>>() {
            let repository = &commits.repository;
            let is_taken = |(name, _): (String, &str)| match self.local.viewer() {
                Some(_) => self.disk.node(&repository.join(name)).is_ok_and(|it| it.exists()),
                None => {
                    self.refs
                        .iter()
                        .any(|planned| planned.name == name && planned.repository == *repository)
                        || Git::new(repository).resolve(&name).is_some()
                }
            };
            let listing = &part.run.listing;
            let label = if commits.refs(listing.label()).any(is_taken) {
                &listing.id
            } else {
                listing.label()
            };
            self.commits.extend(commits.describe(label));
            let pack = part.folder.join(&commits.pack);
            if self.local.viewer().is_none() {
                self.packs.push((repository.clone(), pack.with_extension("pack")));
                let new = |(name, id): (_, &str)| NewRef {
                    repository: repository.clone(),
                    name,
                    id: id.into(),
                };
                self.refs.extend(commits.refs(label).map(new));
                continue;
            }
            let stored = View::live(&part.folder, Folder::open(&part.folder)?);
            let mut add =
                |path, node| files.push(Entry::new(repository.join(path), Node::Absent, node));
            for extension in ["idx", "pack"] {
                let node = stored.find(&pack.with_extension(extension))?.node;
                add(format!("objects/pack/{}.{extension}", commits.pack), node);
            }
            for (name, id) in commits.refs(label) {
                add(name, Node::File(0o644, Content::Memory(format!("{id}\n").as_bytes().into())));
            }
        }
        Ok(files)
    }

    pub fn objection(&self) -> Option<HeldBack> {
        let listing = |run: usize| &self.chosen[run].run.listing;
        let name = |path: &Path| name_in(self.workspace(), path);
        if !self.plan.clashes.is_empty() {
            let (earlier, arguments) = (self.earlier_applies(), self.arguments());
            let conflicts = self.plan.clashes.iter().map(|clash| {
                let wrote = earlier.iter().find(|(run, paths)| {
                    run.listing.id != listing(clash.run).id && paths.contains(&clash.path)
                });
                let other = clash.other.map(listing).or(wrote.map(|(run, _)| &run.listing));
                Conflict {
                    path: name(&clash.path),
                    run: listing(clash.run).id.clone(),
                    label: listing(clash.run).label().into(),
                    other: other.map(|other| other.label().into()),
                    reason: clash.reason,
                    is_text: clash.has_markers,
                    arguments: arguments.clone(),
                }
            });
            return Some(HeldBack::Conflicts(conflicts.collect()));
        }
        let steps = self.plan.steps.iter().zip(&self.plan.runs);
        let flag = |(step, &run): (&Entry, &usize)| Flagged {
            path: name(&step.path),
            run: listing(run).id.clone(),
            label: listing(run).label().into(),
        };
        let flagged: Vec<_> = steps.filter(|(step, _)| step.sensitive).map(flag).collect();
        (!flagged.is_empty() && !self.land.apply.allow_sensitive)
            .then_some(HeldBack::Sensitive(flagged))
    }

    fn arguments(&self) -> String {
        let (scope, cwd) = (&self.land.scope, self.land.cwd.as_path());
        let mut words: Vec<_> =
            self.chosen.iter().map(|it| it.run.listing.label().into()).collect();
        words.extend(scope.ignored.then(|| "--ignored".into()));
        words.extend((!scope.paths.is_empty()).then(|| "--".into()));
        words.extend(scope.paths.iter().map(|path| name_in(cwd, path.as_path())));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    /// The runs that were applied last, each with the paths that it changed.
    fn earlier_applies(&self) -> Vec<(&Run, HashSet<PathBuf>)> {
        let is_near =
            |it: &Path| it.starts_with(self.workspace()) || self.workspace().starts_with(it);
        let applied = self
            .catalog
            .runs()
            .filter(|it| !it.applies.is_empty() && is_near(&it.listing.workspace));
        let mut applied: Vec<_> = applied.collect();
        applied.sort_by_key(|run| std::cmp::Reverse(run.touched_ms));
        let paths = |run: &Run| {
            let changes = self.catalog.store.run_folder(&run.listing.id).join("changes");
            let read = if_present(vault::read::<serde::de::IgnoredAny>(&changes)).ok().flatten();
            read.into_iter().flat_map(|(_, entries)| entries).map(|entry| entry.path).collect()
        };
        applied.into_iter().take(MAX_SEARCHED_APPLIES).map(|run| (run, paths(run))).collect()
    }

    pub fn write(self, lock: &Lock) -> Result<()> {
        let (id, into) = (store::new_id(), self.local.viewer().map(str::to_owned));
        let runs = self.runs_afterwards(&id, &into);
        if runs.is_empty() {
            return Ok(());
        }
        for (repository, pack) in &self.packs {
            let index = |pack| {
                Git::new(repository).pipe(
                    &["index-pack", "--stdin", "--strict"],
                    pack,
                    Stdio::null(),
                )
            };
            File::open(pack)
                .and_then(index)
                .cannot("take the run's commits, so nothing was written")
                .map_err(|error| {
                    error.hint("`subjail apply RUN -- .` applies the files without the commits")
                })?;
        }
        let roots = self.disk.0.iter().map(|view| view.path.clone()).collect();
        let journal =
            Journal { id, undo: Undo { roots, refs: self.refs }, into, undoes: None, runs };
        self.catalog.store.transact(lock, &journal, &self.disk, &self.plan.steps)
    }

    fn runs_afterwards(&self, id: &str, into: &Option<String>) -> Vec<Run> {
        let mut runs = Vec::new();
        for part in self.chosen {
            let has_commits = self.commits_of(part).next().is_some();
            if part.entries.is_empty() && !has_commits {
                continue;
            }
            let had_commits = part.run.has_applied_commits();
            let is_whole =
                part.is_whole && (part.header.commits.is_empty() || has_commits || had_commits);
            let included = part.run.includes.iter().filter_map(|id| self.catalog.get(id));
            let included = included.filter(|run| is_whole && run.listing.state == State::Pending);
            for run in included.chain([part.run]) {
                let mut run =
                    run.with_state(if is_whole { State::Applied } else { State::Pending });
                let (id, scope) = (id.to_owned(), self.land.scope.clone());
                run.applies.push(store::Applied {
                    id,
                    at_ms: run.touched_ms,
                    scope,
                    has_commits,
                    into: into.clone(),
                });
                runs.push(run);
            }
        }
        runs
    }
}
