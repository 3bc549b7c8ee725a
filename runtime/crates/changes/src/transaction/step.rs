//! What a transaction does to one path, and how each part of that is taken back.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use rustix::buffer::spare_capacity;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use crate::entry::Entry;
use crate::folder::{Folder, if_present, split};
use crate::node::Node;
use crate::view::MergedFs;

/// The kernel's limit, for a value and for the list of names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

pub(super) struct Step<'a> {
    pub entry: &'a Entry,
    /// Where `after` is written first.
    new: PathBuf,
    /// Where `before` is set aside, unless it is a folder.
    old: PathBuf,
    /// It lies in a new folder, and reaches its place when that one does.
    is_carried: bool,
}

impl<'a> Step<'a> {
    /// `entries` are sorted by path. `id` sets their spare names apart.
    pub fn all(entries: &'a [Entry], id: &str) -> Vec<Self> {
        let mut steps = Vec::<Self>::with_capacity(entries.len());
        // The folders that are made or removed, each with the index of its step.
        let mut passing = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            let (parent, name) = split(&entry.path);
            let outer = passing.get(parent).map(|&index| -> &Self { &steps[index] });
            // Spare names lie in the nearest folder that is there both before and after.
            let anchor = outer.map_or(parent, |outer| split(&outer.old).0);
            let spare = |age| anchor.join(format!(".subjail-{id}-{index}.{age}"));
            let carrier = outer.filter(|outer| outer.makes_folder());
            let new = carrier.map_or_else(|| spare("new"), |carrier| carrier.new.join(name));
            steps.push(Self { entry, new, old: spare("old"), is_carried: carrier.is_some() });
            if entry.before.is_folder() != entry.after.is_folder() {
                passing.insert(&*entry.path, index);
            }
        }
        steps
    }

    fn makes_folder(&self) -> bool {
        self.entry.after.is_folder() && !self.entry.before.is_folder()
    }

    fn makes_anything(&self) -> bool {
        self.entry.after.is_leaf() || self.makes_folder()
    }

    pub fn stage_folder(&self, disk: &MergedFs) -> io::Result<()> {
        let (parent, name) = split(&self.new);
        if self.makes_folder() { disk.folder(parent)?.make_folder(name) } else { Ok(()) }
    }

    /// Returns the new file, if the step makes one.
    pub fn stage_leaf(&self, disk: &MergedFs) -> io::Result<Option<File>> {
        if !self.entry.after.is_leaf() {
            return Ok(None);
        }
        let (parent, name) = split(&self.new);
        let file = self.entry.after.create(&*disk.folder(parent)?, name)?;
        if let (Some(file), Some(old)) = (&file, self.entry.found) {
            // As an edit in place would, as far as this user may.
            let (user, group) = old.owner;
            let _ =
                fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)));
            let (parent, name) = split(&self.entry.path);
            let original = old.kind.is_file().then(|| disk.folder(parent)?.file(name));
            if let Some(Err(error)) = original.map(|it| copy_attributes(&it?, file)) {
                log::debug!("`{}` loses its attributes: {error}", self.entry.path.display());
            }
        }
        Ok(file)
    }

    /// Sets aside a file or a symlink that nothing replaces.
    pub fn clear_leaf(&self, disk: &MergedFs) -> io::Result<()> {
        if self.entry.after.exists() { Ok(()) } else { self.set_aside(disk) }
    }

    pub fn clear_folder(&self, disk: &MergedFs) -> io::Result<()> {
        let (parent, name) = split(&self.entry.path);
        let goes = self.entry.before.is_folder() && !self.entry.after.is_folder();
        if goes { disk.folder(parent)?.remove_folder(name) } else { Ok(()) }
    }

    pub fn place(&self, disk: &MergedFs) -> io::Result<()> {
        if self.is_carried || !self.makes_anything() {
            return Ok(());
        }
        self.set_aside(disk)?;
        rename(disk, &self.new, &self.entry.path)
    }

    fn set_aside(&self, disk: &MergedFs) -> io::Result<()> {
        if !self.entry.before.is_leaf() {
            return Ok(());
        }
        let (parent, name) = split(&self.entry.path);
        let folder = disk.folder(parent)?;
        if let Some(found) = self.entry.found
            && !folder.status(name)?.is_some_and(|now| found.still_holds(&now))
        {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "it was edited just now"));
        }
        rename(disk, &self.entry.path, &self.old)
    }

    /// Gives the folder the mode of `node`, if that is a folder.
    pub fn set_mode(&self, disk: &MergedFs, node: &Node) -> io::Result<()> {
        match node {
            Node::Folder(_) if disk.node(&self.entry.path)?.same(node)? => Ok(()),
            Node::Folder(mode) => disk.folder(&self.entry.path)?.set_mode(*mode),
            _ => Ok(()),
        }
    }

    pub fn sweep(&self, disk: &MergedFs, bin: Option<&Folder>) -> io::Result<()> {
        if !self.entry.before.is_leaf() {
            return Ok(());
        }
        let (parent, name) = split(&self.old);
        let Some(folder) = if_present(disk.folder(parent))? else { return Ok(()) };
        let is_binned = bin.is_some_and(|bin| folder.rename(name, bin, name).is_ok());
        // On a read-only mount, removing fails even where there is nothing to remove.
        if is_binned || folder.status(name)?.is_none() { Ok(()) } else { folder.remove_file(name) }
    }

    /// Removes what the step made, unless someone has edited it since.
    pub fn withdraw(&self, disk: &MergedFs) -> io::Result<()> {
        let Entry { path, before, after, .. } = self.entry;
        if !self.makes_anything() {
            return Ok(());
        }
        if disk.node(&self.new)?.exists() {
            return remove(disk, &self.new).map(drop);
        }
        // While the old file has not been set aside, whatever has its name is someone else's.
        if before.is_leaf() && !disk.node(&self.old)?.exists() {
            return Ok(());
        }
        let now = disk.node(path)?;
        let is_ours = now.is_folder() && after.is_folder() || now.same(after)?;
        if is_ours && remove(disk, path)? && !self.is_carried && disk.is_layer(path) {
            let (parent, name) = split(path);
            disk.folder(parent)?.make_whiteout(name)?;
        }
        Ok(())
    }

    /// Puts back what the step took away. If its name is in use, an old file stays beside it.
    pub fn restore(&self, disk: &MergedFs) -> io::Result<()> {
        let Entry { path, before, .. } = self.entry;
        let can_return = before.is_folder() || before.is_leaf() && disk.node(&self.old)?.exists();
        if !can_return || disk.node(path)?.exists() {
            return Ok(());
        }
        let (parent, name) = split(path);
        let Some(folder) = if_present(disk.folder(parent))? else { return Ok(()) };
        let was_whiteout = folder.status(name)?.is_some_and(|status| status.is_whiteout);
        if was_whiteout {
            folder.remove_file(name)?;
        }
        if before.is_leaf() {
            return rename(disk, &self.old, path);
        }
        folder.make_folder(name)?;
        // All that the folder showed was set aside, and the rest of what lies beneath was deleted.
        if was_whiteout { folder.folder(name)?.make_opaque() } else { Ok(()) }
    }
}

/// Copies the user's extended attributes, the access list and the security label. Capabilities
/// were meant for the old content, and an overlay's marks for the old file.
fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    if flistxattr(old, spare_capacity(&mut names))? == 0 {
        return Ok(());
    }
    let (mut value, permissions) = (vec![0; MAX_ATTRIBUTE_BYTES], new.metadata()?.permissions());
    let is_kept = |name: &&[u8]| {
        name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
            || matches!(*name, b"system.posix_acl_access" | b"security.selinux")
    };
    let copied = names.split(|&byte| byte == 0).filter(is_kept).try_for_each(|name| {
        let length = fgetxattr(old, name, &mut value[..])?;
        fsetxattr(new, name, &value[..length], XattrFlags::empty())
    });
    // An access list brings the old mode with it.
    new.set_permissions(permissions).and(copied.map_err(Into::into))
}

fn rename(disk: &MergedFs, from: &Path, to: &Path) -> io::Result<()> {
    let ((source, old_name), (target, new_name)) = (split(from), split(to));
    disk.folder(source)?.rename(old_name, &*disk.folder(target)?, new_name)
}

/// Removes what is at `path`, unless it is a folder that holds something. Returns whether it did.
fn remove(disk: &MergedFs, path: &Path) -> io::Result<bool> {
    let (parent, name) = split(path);
    if !disk.node(path)?.is_folder() {
        disk.folder(parent)?.remove_file(name)?;
    } else if disk.names(path)?.is_empty() {
        disk.folder(parent)?.remove_folder(name)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
