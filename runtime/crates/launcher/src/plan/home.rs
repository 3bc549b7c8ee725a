//! Mounts the private home, with the toolchains showing through.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::mount_table::has_mounts_beneath;
use subjail_policy::PathSet;
use subjail_shim::{Access, Grant, Place, Step};

use super::mounts::Mounts;
use crate::pool::Home;
use crate::view::Toolchains;

/// `granted` are the folders that other overlays fill. `spare` is on disk, and goes with the run.
pub(super) fn plan(
    mounts: &mut Mounts,
    home: &Path,
    tools: &Toolchains,
    granted: &PathSet,
    spare: &Path,
) -> Result<Home> {
    let is_ours = |path: &Path| !granted.covers(path);
    for folder in
        tools.private.iter().filter(|folder| is_ours(folder) && !tools.folders.covers(folder))
    {
        mounts.private_folder(folder);
    }
    let is_empty_space =
        |path: &Path| is_ours(path) && !tools.folders.covers(path) && !tools.is_system(path);
    for (path, content) in tools.settings.iter().filter(|(path, _)| is_empty_space(path)) {
        mounts.add(Step::File { at: Place::jail(path), content: content.clone() });
    }
    for (link, target) in tools.links.iter().filter(|(link, _)| is_empty_space(link)) {
        mounts.link(link, target);
    }
    for file in tools.files.iter().filter(|file| is_ours(file)) {
        mounts.bind(Place::host(file), file, Access::ReadOnly);
    }

    let mut folders: Vec<_> = tools.folders.iter().filter(|folder| is_ours(folder)).collect();
    let spare = (!tmpfs_can_hold_scratch()).then_some(spare);
    // One overlay and a bind per folder cost far less than an overlay per folder.
    if spare.is_none() && tools.folders.beneath(home).nth(1).is_some() && !has_mounts_beneath(home)
    {
        let view = mounts.new_backstage_place();
        throwaway_overlay(mounts, home, view.clone(), None)?;
        for folder in folders.extract_if(.., |folder| folder.starts_with(home)) {
            let inside = view.path().join(folder.strip_prefix(home).unwrap_or(folder));
            mounts.bind(Place::staging_tmpfs(inside), folder, Access::Unchanged);
        }
    }
    folders.into_iter().try_for_each(|folder| add_folder(mounts, folder, spare))?;

    let sources = tools.folders.iter().chain(tools.files.iter()).map(Path::to_owned);
    Ok(Home { steps: mounts.take_steps(), sources: sources.collect() })
}

fn add_folder(mounts: &mut Mounts, folder: &Path, spare: Option<&Path>) -> Result<()> {
    if !has_mounts_beneath(folder) {
        let is_own =
            folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
        mounts.grant(folder, Grant::Everything);
        // The overlay could not copy up another user's files anyway.
        if is_own {
            return throwaway_overlay(mounts, folder, Place::jail(folder), spare);
        }
        mounts.overlay(folder, vec![Place::host(folder)], None, Place::jail(folder));
        return Ok(());
    }
    // No overlay can sit here, so each entry is shown by itself.
    mounts.private_folder(folder);
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => add_folder(mounts, &path, spare)?,
            Ok(kind) if kind.is_file() => mounts.bind(Place::host(&path), &path, Access::ReadOnly),
            _ => path.read_link().into_iter().for_each(|target| mounts.link(&path, target)),
        }
    }
    Ok(())
}

fn throwaway_overlay(
    mounts: &mut Mounts,
    folder: &Path,
    to: Place,
    spare: Option<&Path>,
) -> Result<()> {
    let mut scratch_folder = || -> Result<Place> {
        let place = mounts.new_backstage_place();
        let Some(on_disk) = spare.map(|spare| spare.join(place.path())) else { return Ok(place) };
        std::fs::create_dir_all(&on_disk).cannot("create the home's scratch")?;
        Ok(Place::host(on_disk))
    };
    let scratch = (scratch_folder()?, scratch_folder()?);
    mounts.overlay(folder, vec![Place::host(folder)], Some(scratch), to);
    Ok(())
}

/// An overlay's upper layer needs user xattrs, which tmpfs has from Linux 6.6.
fn tmpfs_can_hold_scratch() -> bool {
    let release = rustix::system::uname();
    let version = release.release().to_string_lossy().parse::<procfs::KernelVersion>();
    version.is_ok_and(|version| version >= procfs::KernelVersion::new(6, 6, 0))
}
