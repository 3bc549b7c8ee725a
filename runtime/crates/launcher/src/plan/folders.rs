//! The granted folders: which overlays carry them, and which parts of those the jail gets.

use std::path::Path;

use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_changes::{Purpose, Root, RootSpec, Source};
use subjail_policy::{Mode, PathSet, Policy};
use subjail_shim::{Access, Grant, Place, Step};

use super::home::tmpfs_can_hold_scratch;
use super::mounts::Mounts;
use super::through;
use crate::admission::Admitted;
use crate::caller::{Caller, ParentJail};

/// The overlays for `admitted`, outer ones first, and the single files that it may read.
pub fn wanted<'a>(caller: &'a Caller, admitted: &Admitted) -> Result<(Vec<RootSpec<'a>>, PathSet)> {
    let policy = &admitted.policy;
    let (readable, writable) = (policy.readable(), &admitted.writable);
    let parent = caller.parent.as_deref();
    let mut wanted =
        parent.map(|jail| inherited(jail, policy, &readable, writable)).unwrap_or_default();
    let carried: PathSet = wanted.iter().map(|root| &root.path).collect();

    if let Some(jail) = parent.filter(|jail| jail.policy.mode < Mode::Full) {
        check_parent_sees(jail, &readable.intersection(&carried))?;
    }

    let mut staged = PathSet::default();
    if policy.mode.is_writable() {
        staged.extend(policy.write.iter().chain([policy.workspace.as_path()]));
    }
    let git = writable.iter().filter(|path| !staged.covers(path));
    let read = readable
        .iter()
        .filter(|path| policy.mode < Mode::Full && !staged.covers(path) && !writable.covers(path));
    let purposes = (staged.iter().map(|path| (path, Purpose::Files)))
        .chain(git.map(|path| (path, Purpose::Git)))
        .chain(read.map(|path| (path, Purpose::Read)));

    let mut files = PathSet::default();
    for (path, purpose) in purposes.filter(|(path, _)| !carried.covers(path)) {
        let source = match parent.filter(|jail| !jail.sees_the_hosts(path)) {
            None if path.is_dir() => Source::Host,
            None if path.is_file() => {
                files.insert(path.to_owned());
                continue;
            }
            None => return Err(not_a_file(path)),
            Some(jail) if jail.layout.files.covers(path) => {
                files.insert(path.to_owned());
                continue;
            }
            Some(jail)
                if jail.layout.surroundings.toolchains().is_some_and(|it| it.shows(path)) =>
            {
                continue;
            }
            Some(_) => Source::Copy(
                caller
                    .open_folder(path)
                    .cannot_with(|| format!("copy `{}`", path.display()))
                    .map_err(|error| error.hint("name the folder that holds it"))?,
            ),
        };
        if purpose != Purpose::Read
            && let Some(inner) = carried.beneath(path).next()
        {
            return Err(Error::refused(
                format!(
                    "`{}` contains `{}`, which the enclosing jail stages",
                    path.display(),
                    inner.display()
                ),
                "work in that folder, or beside it",
            ));
        }
        wanted.push(RootSpec { path: path.to_owned(), purpose, source });
    }
    wanted.sort_by(|one, other| one.path.cmp(&other.path));
    Ok((wanted, files))
}

/// The parent's overlays that carry anything that the child may see. Their sources come from the
/// parent's plan, so nothing that a child writes can change them.
fn inherited<'a>(
    jail: &'a ParentJail,
    policy: &Policy,
    readable: &PathSet,
    writable: &PathSet,
) -> Vec<RootSpec<'a>> {
    let overlaps = |set: &PathSet, root: &Root| {
        set.covers(&root.path) || set.beneath(&root.path).next().is_some()
    };
    let needed = jail
        .layout
        .roots
        .iter()
        .filter(|root| policy.mode == Mode::Full || overlaps(readable, root));
    let inherit = |root: &'a Root| RootSpec {
        path: root.path.clone(),
        purpose: if overlaps(writable, root) { root.purpose } else { Purpose::Read },
        source: Source::Parent(root),
    };
    needed.map(inherit).collect()
}

/// The parent may have only part of an overlay, with empty folders of its own above that part.
fn check_parent_sees(jail: &ParentJail, asked: &PathSet) -> Result<()> {
    asked.first_outside(&jail.policy.readable()).map_or(Ok(()), |path| {
        Err(Error::refused(
            format!("`{}` is outside what {} can see", path.display(), jail.holder()),
            "name a path inside that jail's workspace, or give it `--read` for this one too",
        ))
    })
}

fn not_a_file(path: &Path) -> Error {
    Error::refused(
        format!(
            "`{}` is a socket, a pipe or a device, which would lead out of the jail",
            path.display()
        ),
        "name a file or a folder; for a service, use `--host-port`",
    )
}

/// Mounts the parts of each root that are `visible`. They are read-only, except for the `writable`
/// ones and the root's throwaway folders.
pub(super) fn add(
    mounts: &mut Mounts,
    roots: &[Root],
    visible: &PathSet,
    writable: &PathSet,
    protected: &PathSet,
) {
    let mut all_open = if visible.covers("/".as_ref()) { visible } else { writable }.clone();
    for (index, root) in roots.iter().enumerate() {
        let whole: PathSet = [&root.path].into_iter().collect();
        let inner: PathSet = roots[index + 1..].iter().map(|inner| &inner.path).collect();
        let own_part = |set: &PathSet| -> PathSet {
            set.intersection(&whole).iter().filter(|path| !inner.covers(path)).collect()
        };
        let shown = own_part(visible);
        let mut open = if root.scratch.is_some() { own_part(writable) } else { PathSet::default() };
        let scratch = scratch_of(mounts, root);
        let throwaway = if scratch.is_some() {
            root.throwaway.intersection(&shown)
        } else {
            PathSet::default()
        };
        all_open.extend(throwaway.iter());
        open.extend(shown.iter().filter(|path| throwaway.covers(path)));
        // A throwaway folder may be gone by now, and Landlock takes no rule for a missing path.
        let granted = if throwaway.is_empty() { &open } else { &shown };
        granted.iter().for_each(|path| mounts.grant(path, Grant::Everything));

        let lower = root.lower.iter().map(Place::host).collect();
        if shown == whole && (open == whole || scratch.is_none()) {
            mounts.overlay(&root.path, lower, scratch, Place::jail(&root.path));
            continue;
        }
        let view = mounts.new_staging_place();
        mounts.overlay(&root.path, lower, scratch, view.clone());
        let closed = shown.iter().filter(|path| !open.covers(path));
        through::bind_parts(mounts, (&root.path, &view), closed, Access::ReadOnly);
        through::bind_parts(mounts, (&root.path, &view), open.iter(), Access::Unchanged);
        for path in throwaway.iter().filter(|path| !open.covers(path)) {
            let from = through::part_of((&root.path, &view), path);
            mounts.add(Step::BindIfPresent { from, at: Place::jail(path) });
        }
    }
    for path in protected.intersection(&all_open).iter() {
        mounts.add(Step::Shadow { from: Place::jail(path), at: Place::jail(path) });
    }
}

/// The root's own scratch, or else one in memory for the little that git writes as it reads.
fn scratch_of(mounts: &mut Mounts, root: &Root) -> Option<(Place, Place)> {
    let on_disk =
        root.scratch.as_ref().map(|(upper, work)| (Place::host(upper), Place::host(work)));
    on_disk.or_else(|| {
        let is_needed = !root.throwaway.is_empty() && tmpfs_can_hold_scratch();
        is_needed.then(|| (mounts.new_staging_place(), mounts.new_staging_place()))
    })
}
