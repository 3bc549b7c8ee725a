//! A git index that fits the base's copies.
//!
//! Git compares each file's inode and change time with the index. A copy has others, so without
//! this the first `git status` in each jail would read every file, and `git apply --index` would fail.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sha1::Digest;
use subjail_base::threads::lock;

use super::stored::StoredLayer;
use super::{Base, Tenant};
use crate::copy::set_time;
use crate::folder::{Folder, Status, make_folders, split};
use crate::list::listing::{Item, find};
use crate::list::stamp::{hash, index_fields, stamp};
use crate::node::{Content, Node};
use crate::queue;
use crate::repository::{Config, Repository, index};
use crate::view::MergedFs;

/// Where the fields of [`index_fields`] lie in an entry, and where the owner and group do.
const FIELDS: [usize; 6] = [0, 4, 8, 12, 20, 36];
const OWNER: [usize; 2] = [28, 32];

impl Base {
    /// Pins a layer that has only `repository`'s index, made to fit this base's files. The layer
    /// stands for the top of `git`, the base that has the index.
    pub fn pin_index(
        &self,
        git: &Self,
        repository: &Repository,
        tenant: &Tenant,
    ) -> io::Result<Option<StoredLayer>> {
        let disk = MergedFs(vec![git.stack.clone()]);
        let Node::File(mode, Content::Loose(file)) =
            disk.node(&repository.git_dir.join("index"))?
        else {
            return Ok(None);
        };
        let folders: Vec<_> = split(&file.path).0.ancestors().collect();
        let listings = folders.iter().filter_map(|folder| git.tree.get(folder));
        let modes: Vec<_> = listings.map(|listing| listing.mode()).collect();
        let bottom = self.manifest.layers.first().map_or(&[][..], |it| it.name.as_bytes());
        let key = bottom.iter().map(|&it| it.into()).chain(modes.iter().map(|&it| it.into()));
        let key = hash(key.chain([stamp(&file.status)]));
        let layer = self.folder.layer(&format!("index-{key:x}"));
        if layer.pin_status().is_none() {
            let mut bytes = Vec::new();
            file.root.file(&file.path)?.read_to_end(&mut bytes)?;
            let config = Config::parse(&disk.read(&repository.common_dir.join("config")));
            self.refresh(&mut bytes, &repository.top, config.hash_bytes())?;
            (tenant.delete)(&layer.0);
            let top = Folder::open(&StoredLayer::create(layer.0.clone())?.files())?;
            let mut fresh = make_folders(&top, split(&file.path).0)?.make_file("index")?;
            fresh.write_all(&bytes)?;
            rustix::fs::fchmod(&fresh, mode.into())?;
            // Git distrusts the entries that are as new as the index itself, and must go on doing so.
            set_time(&fresh, file.status.modified)?;
            folders.iter().zip(modes).try_for_each(|(it, mode)| top.folder(it)?.set_mode(mode))?;
        }
        layer.pin(tenant.run).map(|()| Some(layer))
    }

    /// Gives the copy's status to each entry that has the original's.
    fn refresh(&self, index: &mut [u8], top: &Path, hash_bytes: usize) -> io::Result<()> {
        let mut by_folder: HashMap<PathBuf, Vec<(Vec<u8>, usize)>> = HashMap::new();
        let mut offset = 12;
        for path in index::paths(&*index, hash_bytes) {
            let Some(length) = entry_length(index, offset, hash_bytes) else { break };
            let (folder, name) = split(Path::new(OsStr::from_bytes(&path)));
            by_folder.entry(folder.into()).or_default().push((name.as_bytes().into(), offset));
            offset += length;
        }
        let (fresh, old, stack, tree) = (Mutex::new(Vec::new()), &*index, &self.stack, &self.tree);
        queue::drain(by_folder.into_iter().collect(), |(folder, entries), _| {
            let folder: PathBuf = top.iter().chain(&folder).collect();
            let listing = folder.strip_prefix(&stack.path).ok().and_then(|it| tree.get(it));
            let Some(listing) = listing else { return Ok(()) };
            let (items, place) =
                (listing.items().collect::<Vec<Item>>(), stack.clone().place(&folder)?);
            for (name, offset) in entries {
                let field =
                    |at| old[offset + at..].first_chunk().map_or(0, |it| u32::from_be_bytes(*it));
                let name = OsStr::from_bytes(&name);
                if find(&items, name).is_some_and(|item| item.stamp == hash(FIELDS.map(field))) {
                    let copy = place.find(name)?.source;
                    lock(&fresh).extend(copy.map(|(_, status)| (offset, status)));
                }
            }
            Ok(())
        })?;
        lock(&fresh).iter().for_each(|(offset, status)| set_status(&mut index[*offset..], status));
        let (body, checksum) = index.split_at_mut(index.len().saturating_sub(hash_bytes));
        match checksum.len() {
            20 => checksum.copy_from_slice(&sha1::Sha1::digest(body)),
            32 => checksum.copy_from_slice(&sha2::Sha256::digest(body)),
            _ => {}
        }
        Ok(())
    }
}

fn set_status(entry: &mut [u8], status: &Status) {
    let owner = OWNER.into_iter().zip([status.owner.0, status.owner.1]);
    for (at, value) in FIELDS.into_iter().zip(index_fields(status)).chain(owner) {
        entry[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }
}

/// The length of the entry at `offset`, as gitformat-index(5) lays it out.
fn entry_length(index: &[u8], offset: usize, hash_bytes: usize) -> Option<usize> {
    let (entry, is_compressed) = (index.get(offset..)?, *index.get(7)? == 4);
    let is_extended = entry.get(40 + hash_bytes)? & 0x40 != 0;
    let mut length = 42 + hash_bytes + if is_extended { 2 } else { 0 };
    if is_compressed {
        length += entry.get(length..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
    }
    length += memchr::memchr(0, entry.get(length..)?)? + 1;
    Some(if is_compressed { length } else { length.next_multiple_of(8) })
}
