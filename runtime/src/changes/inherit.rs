//! `--from`: other runs' unapplied changes, merged into one layer under a new run's scratch.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use super::copy::{Copier, place_leaf};
use super::entry::{Entry, name_in};
use super::folder::{Folder, at, if_present, split};
use super::merge::Strategy;
use super::moves::Moves;
use super::node::Node;
use super::selection::{self, Chosen, Scope};
use super::set::Scene;
use super::staging::{Root, Staging};
use super::vault::Name;
use super::view::{Disk, View};
use crate::error::Context;
use crate::launcher::Local;
use crate::report::State;
use crate::{Error, Request, Result};

/// Exactly what an apply would write, for its check to start from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trial {
    pub runs: Vec<String>,
    pub scope: Scope,
    pub strategy: Strategy,
}

impl Trial {
    /// As a request's `from`, where it cannot be mistaken for a run's name.
    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).cannot("describe the changes to check")
    }

    fn decode(from: &[String]) -> Option<Self> {
        from.first().filter(|it| it.starts_with('{')).and_then(|it| serde_json::from_str(it).ok())
    }
}

pub(super) fn add_layers(
    local: &Local,
    folder: &Path,
    staging: &mut Staging,
    policy: &Policy,
    request: &Request,
) -> Result<()> {
    let from = &request.from;
    // A session's edits have no other way on, so its agent gets their conflicts to resolve.
    let is_resumed = request.agent.as_ref().is_some_and(|agent| agent.session.is_some());
    let trial = Trial::decode(from);
    let is_trial = trial.is_some();
    let Trial { runs, scope, strategy } = trial.unwrap_or_else(|| Trial {
        runs: from.to_vec(),
        scope: Scope::default(),
        strategy: Strategy { markers: is_resumed, ..Strategy::default() },
    });
    let catalog = local.catalog()?;
    let mut chosen = Vec::new();
    let mut ignored = Vec::new();
    for run in selection::distinct(catalog.find_all(&runs)?) {
        chosen.push(Chosen::load(&catalog, run, &scope, true)?);
        if !is_trial {
            let set = super::set::ChangeSet::load(&catalog.store.run_folder(&run.listing.id));
            let entries = set.cannot("read the earlier run")?.entries.into_iter();
            let is_applied = |it: &Entry| run.applies.iter().any(|done| done.scope.covers(it));
            ignored.push(entries.filter(|it| it.ignored && !is_applied(it)).collect::<Vec<_>>());
        }
    }
    let open = |root: &Root| Ok(View::whole(&root.path, &root.open_lower()?));
    let views = staging.roots.iter().map(open).collect::<io::Result<_>>();
    let disk = Disk(views.cannot("open the workspace")?);

    let writable = policy.writable();
    let mut has_commits = false;
    for part in &mut chosen {
        let (total, label) = (part.entries.len(), part.run.listing.label());
        part.entries.retain(|entry| disk.view(&entry.path).is_some());
        if total > 0 && part.entries.is_empty() {
            return Err(Error::bad_input(
                format!("`{label}` changed nothing that this run would see"),
                format!("start it in `{}`", part.run.listing.workspace.display()),
            ));
        }
        let is_kept = |it: &Entry| writable.covers(&it.path) && policy.can_write(&it.path);
        // Only one run's git folders can be laid over the host's.
        let loses_commits = has_commits && !part.header.commits.is_empty();
        has_commits |= !part.header.commits.is_empty();
        if part.entries.len() == total && part.entries.iter().all(is_kept) && !loses_commits {
            let is_open =
                |id: &&String| catalog.get(id).is_some_and(|it| it.listing.state == State::Pending);
            let ids = part.run.includes.iter().chain([&part.run.listing.id]);
            staging.includes.extend(ids.filter(is_open).cloned());
        }
    }

    let moves = Moves::since_start_of(&chosen, &catalog);
    let plan = selection::merge(&chosen, Some((&disk, &moves)), strategy)
        .cannot("merge the earlier runs")?;
    if let Some(clash) = plan.clashes.first() {
        let label = |run: usize| chosen[run].run.listing.label();
        let other = clash.other.map_or("the workspace".into(), |it| format!("`{}`", label(it)));
        let (run, path) = (label(clash.run), name_in(&policy.workspace, &clash.path));
        let settle = format!("`subjail apply --ours {run}` or `--theirs` settles the conflict");
        let hint = match is_resumed {
            true => format!("{settle}, and `subjail discard {run}` drops the edits; then resume"),
            false => format!("leave `{run}` out; {settle}"),
        };
        return Err(Error::bad_input(
            format!(
                "cannot start from `{run}`: it conflicts with {other} in `{path}`: {}",
                clash.reason
            ),
            hint,
        ));
    }
    staging.marked = plan.marked.iter().map(Name::new).collect();
    let mut builder = Builder { disk: &disk, folder, roots: &staging.roots, layers: Vec::new() };
    builder.build(&plan.steps, &chosen, &ignored).cannot("stage the earlier runs' changes")?;
    for index in builder.layers {
        let root = &mut staging.roots[index];
        let layer = layer_path(folder, index);
        root.lower.insert(0, layer);
        root.inherits = true;
    }
    Ok(())
}

fn layer_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("from{index}"))
}

struct Builder<'a> {
    disk: &'a Disk,
    folder: &'a Path,
    roots: &'a [Root],
    /// The roots that have a layer so far.
    layers: Vec<usize>,
}

impl Builder<'_> {
    fn build(
        &mut self,
        steps: &[Entry],
        chosen: &[Chosen],
        ignored: &[Vec<Entry>],
    ) -> io::Result<()> {
        for step in steps {
            self.put(&step.path, &step.after).map_err(at(&step.path))?;
        }
        // Ignored files and git folders are not merged: the first run that has one gives it.
        for (part, files) in chosen.iter().zip(ignored) {
            for entry in files {
                unless_taken(self.put(&entry.path, &entry.after))?;
            }
            let is_applied =
                |what: fn(&crate::store::Applied) -> bool| part.run.applies.iter().any(what);
            let mut folders = Vec::new();
            if !is_applied(|it| it.scope.ignored) {
                folders.extend(part.header.ignored.iter().map(|it| it.as_path()));
            }
            if !is_applied(|it| it.has_commits) {
                folders.extend(part.header.commits.iter().map(|it| &*it.repository));
            }
            if folders.is_empty() {
                continue;
            }
            for (root, stack) in Scene::open(&part.header.context)?.stacks {
                let view = View::partial(&root.path, &stack.fresh);
                for path in folders.iter().filter(|path| path.starts_with(&root.path)) {
                    unless_taken(self.overlay(&view, path)).map_err(at(path))?;
                }
            }
        }
        Ok(())
    }

    fn put(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        if let Node::Folder(mode) = node {
            return self.folder_at(path)?.map_or(Ok(()), |folder| folder.set_mode(*mode));
        }
        let (parent, name) = split(path);
        match (self.folder_at(parent)?, node) {
            (None, _) => Ok(()),
            (Some(folder), Node::Absent) => folder.make_whiteout(name),
            (Some(folder), leaf) => place_leaf(leaf, &folder, name),
        }
    }

    /// Lays another run's part of a folder over this one's, marks and all.
    fn overlay(&mut self, view: &View, path: &Path) -> io::Result<()> {
        let found = view.find(path)?;
        if !found.node.is_folder() {
            return found.source.map_or(Ok(()), |_| self.put(path, &found.node));
        }
        let Some(target) = self.folder_at(path)? else { return Ok(()) };
        if !target.names()?.is_empty() {
            return Ok(());
        }
        Copier { keeps_marks: true, wants: &|_, _| true, room: u64::MAX }.copy(
            view,
            path,
            Some(&target),
        )
    }

    /// The layer's folder for `path`, made if need be. `None` if something above it is no folder.
    fn folder_at(&mut self, path: &Path) -> io::Result<Option<Folder>> {
        let Some(index) = self.roots.iter().rposition(|root| path.starts_with(&root.path)) else {
            return Ok(None);
        };
        let (root, layer) = (&self.roots[index], layer_path(self.folder, index));
        if !self.layers.contains(&index) {
            std::fs::create_dir(&layer)?;
            Folder::open(&layer)?.set_mode(root.mode)?;
            self.layers.push(index);
        }
        let (mut folder, mut reached) = (Folder::open(&layer)?, root.path.clone());
        let relative = path.strip_prefix(&root.path).unwrap_or(path);
        if let Some(existing) = if_present(folder.folder(relative))? {
            return Ok(Some(existing));
        }
        for name in relative {
            reached.push(name);
            if folder.status(name)?.is_none() {
                folder.make_folder(name)?;
                let mode =
                    if let Node::Folder(mode) = self.disk.node(&reached)? { mode } else { 0o755 };
                folder.folder(name)?.set_mode(mode)?;
            }
            let Some(inner) = if_present(folder.folder(name))? else { return Ok(None) };
            folder = inner;
        }
        Ok(Some(folder))
    }
}

fn unless_taken(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|it| if it.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(it) })
}
