//! One folder of a file list, in the bytes that it is stored as.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::{Buf, BufMut, Bytes};

/// A pattern matches it, or a folder above it. It is ignored unless it is tracked.
pub(crate) const MATCHED: u8 = 1;
pub(crate) const IGNORED: u8 = 1 << 1;
/// Its stamp may survive a write.
pub(crate) const RACY: u8 = 1 << 2;
/// A base has no copy of it, so it shows through from the host.
pub(crate) const UNCOPIED: u8 = 1 << 3;
/// It is a git folder, or lies in one.
pub(crate) const GIT: u8 = 1 << 4;
/// Git never rewrites it, so a hard link serves as a copy.
pub(crate) const OBJECT: u8 = 1 << 5;
/// A launch looks for it, as for a secret. Marking it saves going through the whole list.
pub(crate) const NOTABLE: u8 = 1 << 6;
/// It has another hard link, through which it may be written unseen by a watcher.
pub(crate) const LINKED: u8 = 1 << 7;

const HEADER_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Link,
    Folder,
    /// A folder that was not entered, because it is ignored or cannot be read.
    Unlisted,
}

#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub name: &'a OsStr,
    pub kind: Kind,
    pub flags: u8,
    /// For a folder that holds only objects, a number that changes with its entries, or else zero.
    pub size: u64,
    pub stamp: u64,
}

impl Item<'_> {
    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether a base copies it only while its budget lasts.
    pub fn is_budgeted(&self) -> bool {
        self.kind == Kind::File && !self.is(UNCOPIED | GIT)
    }
}

/// The folder's mode and modification time, then its items in the order of their names.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Listing(pub Bytes);

impl Listing {
    pub fn new(mode: u32, modified: i128, items: &[Item]) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + items.len() * 40);
        bytes.put_u32_le(mode);
        bytes.put_i64_le(modified as i64);
        for item in items {
            bytes.put_slice(&[item.kind as u8, item.flags]);
            bytes.put_u64_le(item.size);
            bytes.put_u64_le(item.stamp);
            bytes.put_u16_le(item.name.len() as u16);
            bytes.put_slice(item.name.as_bytes());
        }
        Self(bytes.into())
    }

    /// The same folder with other items.
    pub fn with_items(&self, items: &[Item]) -> Self {
        Self::new(self.mode(), self.modified(), items)
    }

    pub fn mode(&self) -> u32 {
        (&self.0[..]).try_get_u32_le().unwrap_or(0o755)
    }

    pub fn modified(&self) -> i128 {
        self.0.get(4..).and_then(|mut rest| rest.try_get_i64_le().ok()).unwrap_or(0).into()
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let mut rest = self.0.get(HEADER_BYTES..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (&[kind, flags], after) = rest.split_first_chunk()?;
            let (size, after) = after.split_first_chunk()?;
            let (stamp, after) = after.split_first_chunk()?;
            let (length, after) = after.split_first_chunk()?;
            let name;
            (name, rest) = after.split_at_checked(u16::from_le_bytes(*length).into())?;
            Some(Item {
                name: OsStr::from_bytes(name),
                kind: *[Kind::File, Kind::Link, Kind::Folder, Kind::Unlisted]
                    .get(usize::from(kind))?,
                flags,
                size: u64::from_le_bytes(*size),
                stamp: u64::from_le_bytes(*stamp),
            })
        })
    }
}

/// The item called `name` among those of one listing.
pub(crate) fn find<'a>(items: &[Item<'a>], name: &OsStr) -> Option<Item<'a>> {
    items.binary_search_by(|item| item.name.cmp(name)).ok().map(|index| items[index])
}
