//! Mounts one overlay, with a layer of its own on top for what must stay out of sight.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::places::{self, Kind, Places, Tree};
use super::{INERT, by_descriptor, mount_fresh};
use crate::{Mask, Overlay, Place};

/// `index` makes the name of this overlay's mask layer unique.
pub(super) fn mount(places: &mut Places, overlay: &Overlay, index: usize) -> io::Result<()> {
    let mut lower =
        overlay.lower.iter().map(|layer| places.open(layer)).collect::<io::Result<Vec<_>>>()?;
    // With no upper layer, the kernel wants two lower ones.
    if !overlay.masks.is_empty() || overlay.scratch.is_none() && lower.len() == 1 {
        let mode = folder_mode(&lower, Path::new("")).unwrap_or(0o755);
        let place = Place::staging_tmpfs(match overlay.masks.is_empty() {
            true => format!("empty{mode:o}"),
            false => format!("mask{index}"),
        });
        let mut layer = Tree::new(places.open_or_create(&place, &Kind::Folder(mode))?);
        for mask in &overlay.masks {
            add_mask(&mut layer, &lower, mask)?;
        }
        lower.insert(0, layer.top);
    }
    let layers: Vec<_> = lower.iter().map(by_descriptor).collect();
    let options = format!("userxattr,lowerdir={}", layers.join(":"));
    let Some((upper, work)) = &overlay.scratch else {
        return mount_fresh(places, "overlay", &overlay.to, INERT | MountFlags::RDONLY, &options);
    };
    // Otherwise unmounting would sync the whole file system that holds the scratch.
    let is_on_disk = matches!(upper, Place::Host(_));
    let volatile = if is_on_disk { ",volatile" } else { "" };
    let mode = if is_on_disk { 0 } else { folder_mode(&lower, Path::new(""))? | 0o700 };
    let upper = places.open_or_create(upper, &Kind::Folder(mode))?;
    let work = places.open_or_create(work, &Kind::Folder(0o700))?;
    let options = format!(
        "{options}{volatile},upperdir={},workdir={}",
        by_descriptor(&upper),
        by_descriptor(&work)
    );
    mount_fresh(places, "overlay", &overlay.to, INERT, &options)
}

fn add_mask(layer: &mut Tree, lower: &[OwnedFd], mask: &Mask) -> io::Result<()> {
    let path = Path::new(&mask.path);
    // The topmost layer decides a folder's mode, so this one must repeat it.
    let mode_of = |depth| folder_mode(lower, &path.components().take(depth).collect::<PathBuf>());
    let kind = mask.content.as_ref().map_or(Kind::Whiteout, |content| Kind::File(content, 0o644));
    let Err(error) = layer.create(path, &kind, mode_of) else { return Ok(()) };
    match (Errno::from_io_error(&error), path.parent()) {
        // The host may make the missing folder during the run, so that is kept out in its place.
        (Some(Errno::NOENT), Some(folder)) => {
            add_mask(layer, lower, &Mask { path: folder.into(), content: None })
        }
        // The jail cannot get past this either.
        (Some(Errno::NOTDIR | Errno::ACCESS), _) => Ok(()),
        _ => Err(error),
    }
}

/// The mode of the folder at `path`, in the topmost layer that has anything there.
fn folder_mode(lower: &[OwnedFd], path: &Path) -> io::Result<u32> {
    let mut found = lower.iter().map(|layer| places::open_beneath(layer, path));
    let is_there = |opened: &_| !matches!(opened, Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP));
    let mode = fstat(found.find(is_there).unwrap_or(Err(Errno::NOENT))?)?.st_mode;
    Ok(FileType::from_raw_mode(mode).is_dir().then_some(mode & 0o7777).ok_or(Errno::NOTDIR)?)
}
