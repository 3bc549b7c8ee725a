//! Mounts one overlay, with a layer of its own on top for what must stay out of sight.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, fstat};
use rustix::mount::MountFlags;

use super::places::{self, Kind, Places};
use super::{INERT, by_descriptor, mount_fresh};
use crate::{Mask, Overlay, Place};

/// `index` sets this overlay's backstage folder apart.
pub(super) fn mount(places: &Places, overlay: &Overlay, index: usize) -> io::Result<()> {
    let mut lower =
        overlay.lower.iter().map(|layer| places.open(layer)).collect::<io::Result<Vec<_>>>()?;
    // With no upper layer, the kernel wants two lower ones.
    if !overlay.masks.is_empty() || overlay.scratch.is_none() && lower.len() == 1 {
        let mode = folder_mode(&lower, Path::new("")).unwrap_or(0o755);
        let layer = places
            .open_or_create(&Place::backstage(format!("mask{index}")), &Kind::Folder(mode))?;
        for mask in &overlay.masks {
            add_mask(&layer, &lower, mask)?;
        }
        lower.insert(0, layer);
    }
    let layers: Vec<_> = lower.iter().map(by_descriptor).collect();
    let options = format!("userxattr,lowerdir={}", layers.join(":"));
    let Some((upper, work)) = &overlay.scratch else {
        return mount_fresh(places, "overlay", &overlay.to, INERT | MountFlags::RDONLY, &options);
    };
    let upper = places.open_or_create(upper, &Kind::Folder(0o755))?;
    let work = places.open_or_create(work, &Kind::Folder(0o700))?;
    // Without `volatile`, unmounting would sync the whole file system that holds the scratch.
    let options = format!(
        "{options},volatile,upperdir={},workdir={}",
        by_descriptor(&upper),
        by_descriptor(&work)
    );
    mount_fresh(places, "overlay", &overlay.to, INERT, &options)
}

fn add_mask(layer: &OwnedFd, lower: &[OwnedFd], mask: &Mask) -> io::Result<()> {
    let path = Path::new(&mask.path);
    let folders: Vec<_> =
        path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()).collect();
    for folder in folders.into_iter().rev() {
        // The topmost layer decides a folder's mode, so this one must repeat it.
        let Some(mode) = folder_mode(lower, folder) else { return Ok(()) };
        places::create(layer, folder, &Kind::Folder(mode))?;
    }
    let kind = mask.content.as_ref().map_or(Kind::Whiteout, |content| Kind::File(content, 0o644));
    places::create(layer, path, &kind).map(drop)
}

/// The mode of `path` in the topmost layer that has it, if it is a folder there.
fn folder_mode(lower: &[OwnedFd], path: &Path) -> Option<u32> {
    let entry = lower.iter().find_map(|layer| places::open_beneath(layer, path).ok())?;
    let mode = fstat(entry).ok()?.st_mode;
    FileType::from_raw_mode(mode).is_dir().then_some(mode & 0o7777)
}
