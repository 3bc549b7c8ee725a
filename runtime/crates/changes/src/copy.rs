//! Copies a view into one frozen layer.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Timespec, Timestamps, futimens};

use super::folder::{Folder, at};
use super::node::{Content, Node};
use super::view::{Found, LayerStack};

/// What an entry is taken to cost on disk besides its bytes.
const ENTRY_BYTES: u64 = 256;

pub(super) struct Copier<'a> {
    /// Keep whiteouts and opaque marks, because the copy will lie on other layers.
    pub keeps_marks: bool,
    pub wants: &'a dyn Fn(&Path, &Node) -> bool,
    /// Bytes that may still be written. Past them, the error is `QuotaExceeded`.
    pub room: u64,
}

impl Copier<'_> {
    /// Copies what the folder `top` holds into `target`. With no target, it only spends `room`.
    pub fn copy(
        &mut self,
        view: &LayerStack,
        top: &Path,
        target: Option<&Folder>,
    ) -> io::Result<()> {
        let mut pending = vec![(top.to_owned(), view.find(top)?)];
        while let Some((path, own)) = pending.pop() {
            let relative = path.strip_prefix(top).unwrap_or(&path);
            let folder = target.map(|target| target.folder(relative)).transpose()?;
            let place = unless_out_of_reach(view.place(&path)).map_err(at(&path))?;
            if let Some(place) = place {
                for name in place.names()? {
                    let inner = path.join(&name);
                    let Some(found) = unless_out_of_reach(place.find(&name))? else { continue };
                    if !(self.wants)(&inner, &found.node) {
                        continue;
                    }
                    subjail_base::interrupt::check()?;
                    self.spend(&inner, &found.node)?;
                    if let Some(folder) = &folder {
                        self.entry(&found, folder, &name).map_err(at(&inner))?;
                    }
                    if found.node.is_folder() {
                        pending.push((inner, found));
                    }
                }
                if let Some(folder) = &folder
                    && self.keeps_marks
                    && place.is_sealed
                {
                    folder.make_opaque()?;
                }
            }
            if let (Some(folder), Some((_, status))) = (&folder, own.source) {
                set_time(folder, status.modified)?;
                folder.set_mode(status.mode)?;
            }
        }
        Ok(())
    }

    fn spend(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        if path.as_os_str().len() > 2 * super::MAX_PATH_BYTES {
            return Err(io::Error::other("it holds a path of more than 32,768 bytes"));
        }
        let cost = node.content().map_or(0, |content| content.size()).saturating_add(ENTRY_BYTES);
        self.room = self.room.checked_sub(cost).ok_or(ErrorKind::QuotaExceeded)?;
        Ok(())
    }

    fn entry(&self, found: &Found, folder: &Folder, name: &OsStr) -> io::Result<()> {
        match &found.node {
            Node::Folder(_) => folder.make_folder(name),
            Node::Absent | Node::Special if self.keeps_marks => folder.make_whiteout(name),
            leaf => match place_leaf(leaf, folder, name) {
                // Its owner is at work on it. A mount would show the same half-written file.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
                Err(error) if is_out_of_reach(&error) => folder.remove_file(name),
                placed => placed,
            },
        }
    }
}

/// Puts a file or a symlink into a layer, with the time that build tools know it by.
pub(super) fn place_leaf(node: &Node, folder: &Folder, name: &OsStr) -> io::Result<()> {
    let Node::File(mode, Content::Loose(loose)) = node else {
        return node.create(folder, name).map(drop);
    };
    if loose.is_frozen && loose.status.mode == *mode && loose.hard_link(folder, name).is_ok() {
        return Ok(());
    }
    node.create(folder, name)?.map_or(Ok(()), |file| set_time(file, loose.status.modified))
}

/// Sets the modification time, given in nanoseconds since the epoch.
pub(crate) fn set_time(open: impl AsFd, modified: i128) -> io::Result<()> {
    let time = Timespec {
        tv_sec: modified.div_euclid(1_000_000_000) as _,
        tv_nsec: modified.rem_euclid(1_000_000_000) as _,
    };
    Ok(futimens(open, &Timestamps { last_access: time, last_modification: time })?)
}

/// Whether an entry went away or changed its type meanwhile, or is closed to this user.
fn is_out_of_reach(error: &io::Error) -> bool {
    use rustix::io::Errno as E;
    let passing = [E::NOENT, E::NOTDIR, E::LOOP, E::ISDIR, E::SPIPE, E::NXIO, E::ACCESS];
    E::from_io_error(error).is_some_and(|errno| passing.contains(&errno))
}

pub(crate) fn unless_out_of_reach<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_out_of_reach(&error) => Ok(None),
        other => other.map(Some),
    }
}
