//! Mounts the private home, with the toolchains showing through.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::mount_table::has_mounts_beneath;
use subjail_policy::PathSet;
use subjail_shim::{Access, Grant, Place, Step};

use super::mounts::Mounts;
use super::{system, through};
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
    for folder in tools.ecosystems.all(|tool| &tool.placeholders).map(Path::new) {
        if folder.is_absolute() && is_ours(folder) && !tools.shows(folder) {
            mounts.add(Step::Folder { at: Place::jail(folder), mode: 0o755 });
        }
    }
    for (path, content) in tools.settings.iter().filter(|(path, _)| is_ours(path)) {
        if tools.shows_folder_around(path) {
            mounts.redact(path, content.clone());
        } else if tools.is_system(path) {
            mounts.replace_system_file(path, content.clone());
        } else {
            mounts.add(Step::File { at: Place::jail(path), content: content.clone() });
        }
    }
    for (link, target) in tools.links.iter().filter(|(link, _)| is_ours(link) && !tools.shows(link))
    {
        mounts.link(link, target);
    }
    for file in
        tools.files.iter().filter(|file| is_ours(file) && !tools.settings.contains_key(*file))
    {
        mounts.bind(Place::host(file), file, Access::ReadOnly);
    }
    system::add_opt(mounts, &Vec::from_iter(tools.in_opt.iter().filter(|path| is_ours(path))));

    let mut folders: Vec<_> = tools.folders.iter().filter(|folder| is_ours(folder)).collect();
    let spare = (!tmpfs_can_hold_scratch()).then_some(spare);
    if spare.is_none() && tools.folders.beneath(home).nth(1).is_some() && !has_mounts_beneath(home)
    {
        let view = mounts.new_staging_place();
        throwaway_overlay(mounts, home, view.clone(), None)?;
        let in_home = folders.extract_if(.., |folder| folder.starts_with(home));
        through::bind_parts(mounts, (home, &view), in_home, Access::Unchanged);
    }
    for folder in folders {
        let mut overlay = |mounts: &mut _, part: &_| add_folder(mounts, part, spare);
        through::show(mounts, folder, &|path| Place::host(path), &mut overlay)?;
    }

    let sources = [&tools.folders, &tools.in_opt, &tools.files].into_iter().flat_map(PathSet::iter);
    Ok(Home { steps: mounts.take_steps(), sources: sources.map(Path::to_owned).collect() })
}

fn add_folder(mounts: &mut Mounts, folder: &Path, spare: Option<&Path>) -> Result<()> {
    mounts.grant(folder, Grant::Everything);
    if folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw()) {
        return throwaway_overlay(mounts, folder, Place::jail(folder), spare);
    }
    // The overlay could not copy up another user's files anyway.
    mounts.overlay(folder, vec![Place::host(folder)], None, Place::jail(folder));
    Ok(())
}

fn throwaway_overlay(
    mounts: &mut Mounts,
    folder: &Path,
    to: Place,
    spare: Option<&Path>,
) -> Result<()> {
    let mut scratch_folder = || -> Result<Place> {
        let place = mounts.new_staging_place();
        let Some(on_disk) = spare.map(|spare| spare.join(place.path())) else { return Ok(place) };
        std::fs::create_dir_all(&on_disk).cannot("create the home's scratch")?;
        Ok(Place::host(on_disk))
    };
    let scratch = (scratch_folder()?, scratch_folder()?);
    mounts.overlay(folder, vec![Place::host(folder)], Some(scratch), to);
    Ok(())
}

/// An overlay's upper layer needs user xattrs, which tmpfs has from Linux 6.6.
pub(super) fn tmpfs_can_hold_scratch() -> bool {
    let release = rustix::system::uname();
    let version = release.release().to_string_lossy().parse::<procfs::KernelVersion>();
    version.is_ok_and(|version| version >= procfs::KernelVersion::new(6, 6, 0))
}
