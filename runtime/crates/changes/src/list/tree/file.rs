//! A file of saved trees. It only grows, and trees share the folders that they have in common.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{Body, Node, Summary, Tree};
use crate::list::listing::Listing;

/// A file is worth writing anew once it holds this much more than twice what is needed.
const SLACK_BYTES: u64 = 64 << 10;

pub(crate) struct TreeFile {
    pub file: File,
    has_failed: AtomicBool,
}

/// The offset and the length of one folder's record.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Address(u64, u32);

/// All that is needed to open a saved tree.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Saved(Address, pub Summary);

impl TreeFile {
    pub fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file, has_failed: false.into() })
    }

    pub fn open(self: &Arc<Self>, saved: Saved) -> Tree {
        self.node(Bytes::new(), saved)
    }

    /// Whether the file is long enough to hold `saved`, whose top is its last record.
    pub fn holds(&self, Saved(Address(offset, length), _): Saved) -> bool {
        self.length().is_ok_and(|end| offset + u64::from(length) <= end)
    }

    /// Whether a folder could not be read, and so has looked empty.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Whether most of the file is out of date, if only `tree` and a few like it are needed.
    pub fn is_wasteful(&self, tree: &Tree) -> bool {
        self.length().is_ok_and(|length| length > 2 * tree.summary().list_bytes + SLACK_BYTES)
    }

    /// Appends the folders of `tree` that differ from those of `like`, a tree from this file. The
    /// caller keeps other writers away.
    pub fn save(&self, tree: &Tree, like: &Tree) -> io::Result<Saved> {
        let (start, mut records) = (self.length()?, Vec::new());
        let saved = self.encode(tree, Some(like), start, &mut records);
        self.file.write_all_at(&records, start).map(|()| saved)
    }

    fn length(&self) -> io::Result<u64> {
        self.file.metadata().map(|status| status.len())
    }

    fn encode(&self, tree: &Tree, like: Option<&Tree>, start: u64, out: &mut Vec<u8>) -> Saved {
        let equal = like.filter(|like| like.equals(tree)).into_iter().chain([tree]);
        let mut places = equal.filter_map(|tree| tree.0.saved.as_ref());
        if let Some((_, address)) = places.find(|(file, _)| std::ptr::eq(&**file, self)) {
            return Saved(*address, tree.summary());
        }
        let (Body { listing, folders }, mut record) = (tree.body(), Vec::new());
        put_field(&mut record, &listing.0);
        for (path, inner) in folders {
            let like = like.and_then(|like| like.body().folders.get(path));
            let Saved(Address(offset, length), summary) = self.encode(inner, like, start, out);
            put_field(&mut record, path);
            for word in [offset, summary.digest, summary.file_bytes, summary.list_bytes] {
                record.put_u64_le(word);
            }
            record.put_u32_le(length);
            record.put_u8(summary.flags);
        }
        let address = Address(start + out.len() as u64, record.len() as u32);
        out.append(&mut record);
        Saved(address, tree.summary())
    }

    pub(super) fn read(self: &Arc<Self>, address: Address) -> Body {
        self.decode(address).unwrap_or_else(|| {
            self.has_failed.store(true, Relaxed);
            Body::default()
        })
    }

    fn decode(self: &Arc<Self>, Address(offset, length): Address) -> Option<Body> {
        let mut record = vec![0; length as usize];
        self.file.read_exact_at(&mut record, offset).ok()?;
        let mut rest = Bytes::from(record);
        let (listing, mut folders) = (Listing(take_field(&mut rest)?), Vec::new());
        while !rest.is_empty() {
            let path = take_field(&mut rest)?;
            let mut word = || rest.try_get_u64_le().ok();
            let (offset, digest, file_bytes, list_bytes) = (word()?, word()?, word()?, word()?);
            let address = Address(offset, rest.try_get_u32_le().ok()?);
            let summary =
                Summary { digest, flags: rest.try_get_u8().ok()?, file_bytes, list_bytes };
            folders.push((path.clone(), self.node(path, Saved(address, summary))));
        }
        Some(Body { listing, folders: folders.into_iter().collect() })
    }

    fn node(self: &Arc<Self>, path: Bytes, Saved(address, summary): Saved) -> Tree {
        let saved = Some((self.clone(), address));
        Tree(Arc::new(Node { path, summary: summary.into(), saved, ..Node::default() }))
    }
}

fn put_field(record: &mut Vec<u8>, field: &[u8]) {
    record.put_u32_le(field.len() as u32);
    record.put_slice(field);
}

fn take_field(rest: &mut Bytes) -> Option<Bytes> {
    let length = rest.try_get_u32_le().ok()? as usize;
    (length <= rest.len()).then(|| rest.split_to(length))
}
