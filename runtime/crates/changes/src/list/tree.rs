//! The listings of a folder and of all those beneath it, and the file that stores them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::listing::{Item, Listing};

/// Ends each save, and holds the caller's note. No folder has this key.
const NOTE: &[u8] = b"/1";

/// The keys are paths from the top, whose own is empty. A folder sorts before those in it.
#[derive(Clone, Default)]
pub(crate) struct Tree(BTreeMap<Bytes, Listing>);

impl Tree {
    pub fn get(&self, folder: &Path) -> Option<&Listing> {
        self.0.get(folder.as_os_str().as_bytes())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, &Listing)> {
        self.0.iter().map(|(key, listing)| (Path::new(OsStr::from_bytes(key)), listing))
    }

    pub fn insert(&mut self, folder: &Path, listing: Listing) {
        self.0.insert(Bytes::copy_from_slice(folder.as_os_str().as_bytes()), listing);
    }

    /// Changes the items of `folder`, if the tree has it.
    pub fn edit(&mut self, folder: &Path, change: impl FnOnce(&mut Vec<Item>)) {
        if let Some(listing) = self.0.get_mut(folder.as_os_str().as_bytes()) {
            let mut items = listing.items().collect();
            change(&mut items);
            *listing = listing.with_items(&items);
        }
    }

    /// Removes `folder`, which is not the top, and all beneath it.
    pub fn remove(&mut self, folder: &Path) {
        let key = folder.as_os_str().as_bytes();
        self.0.remove(key);
        let [start, end] = [b"/", b"0"].map(|next| Bytes::from([key, next].concat()));
        self.0.extract_if(start..end, |_, _| true).for_each(drop);
    }

    /// Each folder with its listing here, and with the one that `other` has for it.
    pub fn beside<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Path, &'a Listing, Option<&'a Listing>)> {
        let mut other = other.iter().peekable();
        self.iter().map(move |(folder, listing)| {
            while other.next_if(|it| it.0.as_os_str() < folder.as_os_str()).is_some() {}
            (
                folder,
                listing,
                other.next_if(|it| it.0.as_os_str() == folder.as_os_str()).map(|it| it.1),
            )
        })
    }

    /// Each folder that is not the same in `self` and in `old`, with its listing in `self`.
    pub fn changes<'a>(&'a self, old: &'a Self) -> Vec<(&'a Path, Option<&'a Listing>)> {
        let changed = self.beside(old).filter(|(_, new, old)| Some(*new) != *old);
        let gone = old.beside(self).filter(|(.., new)| new.is_none());
        changed.map(|it| (it.0, Some(it.1))).chain(gone.map(|it| (it.0, None))).collect()
    }

    /// What was last saved in `file`. `None` if there is nothing, or a save was cut short.
    pub fn load<N: DeserializeOwned>(file: &Path) -> Option<(Self, N)> {
        let mut rest = Bytes::from(fs::read(file).ok()?);
        let (mut records, mut note) = (Vec::new(), None);
        while !rest.is_empty() {
            let mut field = || {
                let length = rest.try_get_u32_le().ok()? as usize;
                (length <= rest.len()).then(|| rest.split_to(length))
            };
            let (key, value) = (field()?, field()?);
            note = (key == NOTE).then(|| value.clone());
            records.extend(note.is_none().then_some((key, Listing(value))));
        }
        // Of two records for one folder, the later one stays. An empty one stands for a removal.
        let mut folders: BTreeMap<_, _> = records.into_iter().collect();
        folders.retain(|_, listing| !listing.0.is_empty());
        Some((Self(folders), serde_json::from_slice(&note?).ok()?))
    }

    /// Saves the tree in `file`, which holds `old` if that is given. It appends what changed, until
    /// the file has grown by half. The caller keeps others away meanwhile.
    pub fn save(&self, file: &Path, old: Option<&Self>, note: &impl Serialize) -> io::Result<()> {
        let needed: usize = self.0.iter().map(|(key, it)| 8 + key.len() + it.0.len()).sum();
        let is_compact =
            || fs::metadata(file).is_ok_and(|it| it.len() < needed as u64 * 3 / 2 + 8192);
        let (old, empty) = (old.filter(|_| is_compact()), Self::default());
        let mut bytes = Vec::new();
        let mut put = |key: &[u8], value: &[u8]| {
            for field in [key, value] {
                bytes.put_u32_le(field.len() as u32);
                bytes.put_slice(field);
            }
        };
        for (folder, listing) in self.changes(old.unwrap_or(&empty)) {
            put(folder.as_os_str().as_bytes(), listing.map_or(&[], |listing| &listing.0));
        }
        put(NOTE, &serde_json::to_vec(note)?);
        if old.is_none() {
            // Truncating would make ext4 write the new content out at once.
            crate::folder::if_present(fs::remove_file(file))?;
        }
        File::options().create(true).append(true).open(file)?.write_all(&bytes)
    }
}
