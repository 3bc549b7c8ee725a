//! What one path holds.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{Mode, SeekFrom, copy_file_range, fchmod, seek};
use rustix::io::Errno;

use super::folder::{Folder, Status, split};

/// Larger files are binary to a patch, so that it holds none in memory.
pub(super) const MAX_TEXT_BYTES: u64 = 8 << 20;
/// Up to this size, looking for holes and sharing blocks cost more than they save.
const SMALL_BYTES: u64 = 8 << 10;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Default)]
pub enum Node {
    #[default]
    Absent,
    Folder(u32),
    File(u32, Content),
    Link(OsString),
    /// A FIFO, a socket or a device.
    Special,
}

/// A file's bytes, read only when they are needed.
#[derive(Clone)]
pub enum Content {
    Memory(Arc<[u8]>),
    Packed { pack: Arc<File>, offset: u64, size: u64 },
    Loose(Arc<Loose>),
}

pub struct Loose {
    pub root: Arc<Folder>,
    pub path: PathBuf,
    pub status: Status,
    /// It lies in the store and nothing writes to it, so a hard link is as good as a copy.
    pub is_frozen: bool,
}

impl Node {
    pub fn exists(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    /// Whether it is something other than a folder.
    pub fn is_leaf(&self) -> bool {
        self.exists() && !self.is_folder()
    }

    pub fn same(&self, other: &Self) -> io::Result<bool> {
        Ok(match (self, other) {
            (Self::Absent, Self::Absent) | (Self::Special, Self::Special) => true,
            (Self::Folder(ours), Self::Folder(theirs)) => ours == theirs,
            (Self::Link(ours), Self::Link(theirs)) => ours == theirs,
            (Self::File(our_mode, ours), Self::File(their_mode, theirs)) => {
                our_mode == their_mode && ours.same(theirs)?
            }
            _ => false,
        })
    }

    /// A file's bytes, or a symlink's target.
    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File(_, content) => Some(content.clone()),
            Self::Link(target) => Some(Content::Memory(target.as_bytes().into())),
            _ => None,
        }
    }

    /// The file as it was when it was found, if others can write to it.
    pub fn live(&self) -> Option<&Loose> {
        match self {
            Self::File(_, Content::Loose(loose)) if !loose.is_frozen => Some(loose),
            _ => None,
        }
    }

    /// Creates a file or a symlink, and returns the file.
    pub fn create(&self, folder: &Folder, name: &OsStr) -> io::Result<Option<File>> {
        match self {
            Self::File(mode, content) => {
                let file = folder.make_file(name)?;
                content.write_to(&file)?;
                fchmod(&file, Mode::from(*mode))?;
                Ok(Some(file))
            }
            Self::Link(target) => folder.make_link(name, target).map(|()| None),
            _ => Ok(None),
        }
    }
}

impl Loose {
    /// Whether nobody has written to it or replaced it since it was found.
    pub fn is_intact(&self) -> bool {
        let now = self.root.file(&self.path).and_then(Status::of);
        now.is_ok_and(|now| self.status.still_holds(&now))
    }

    pub fn hard_link(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        let (parent, own_name) = split(&self.path);
        folder.hard_link(name, &self.root.folder(parent)?, own_name)
    }
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Packed { size, .. } => *size,
            Self::Loose(loose) => loose.status.size,
        }
    }

    pub fn reader(&self) -> io::Result<Reader<'_>> {
        let (source, position) = match self {
            Self::Memory(bytes) => (Source::Memory(bytes), 0),
            Self::Packed { pack, offset, .. } => (Source::File(pack.clone()), *offset),
            Self::Loose(loose) => (Source::File(loose.root.file(&loose.path)?.into()), 0),
        };
        Ok(Reader { source, position, end: position.saturating_add(self.size()) })
    }

    /// All of it, unless it is too large to be text.
    pub fn bytes(&self) -> io::Result<Option<Cow<'_, [u8]>>> {
        self.bytes_up_to(MAX_TEXT_BYTES)
    }

    /// All of it, unless that is more than `most`.
    pub(crate) fn bytes_up_to(&self, most: u64) -> io::Result<Option<Cow<'_, [u8]>>> {
        (self.size() <= most).then(|| self.reader()?.read(most)).transpose()
    }

    /// All of it, if git would take it for text.
    pub fn text(&self) -> io::Result<Option<Cow<'_, [u8]>>> {
        Ok(self.bytes()?.filter(|bytes| memchr::memchr(0, bytes).is_none()))
    }

    pub fn same(&self, other: &Self) -> io::Result<bool> {
        if self.size() != other.size() {
            return Ok(false);
        }
        let (mut ours, mut theirs) = (self.reader()?, other.reader()?);
        while let Some(chunk) = ours.next().transpose()? {
            if chunk != theirs.read(CHUNK_BYTES)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fills the empty `target`. Holes stay holes, and blocks are shared where that is possible.
    pub fn write_to(&self, target: &File) -> io::Result<()> {
        let mut reader = self.reader()?;
        let source = match (&reader.source, self) {
            (Source::File(file), Self::Loose(_)) if self.size() > SMALL_BYTES => file.clone(),
            _ => return target.write_all_at(&reader.read(self.size())?, 0),
        };
        let mut position = 0;
        while position < self.size() {
            let data = match seek(&*source, SeekFrom::Data(position)) {
                Err(Errno::NXIO) => self.size(),
                found => found?,
            };
            if data >= self.size() {
                return target.set_len(self.size());
            }
            position = seek(&*source, SeekFrom::Hole(data))?.clamp(data + 1, self.size());
            (reader.position, reader.end) = (data, position);
            reader.copy_rest(&source, target)?;
        }
        Ok(())
    }
}

/// Yields a [`Content`] in chunks.
pub struct Reader<'a> {
    source: Source<'a>,
    position: u64,
    end: u64,
}

enum Source<'a> {
    Memory(&'a [u8]),
    File(Arc<File>),
}

impl<'a> Reader<'a> {
    fn read(&mut self, most: u64) -> io::Result<Cow<'a, [u8]>> {
        let (start, length) = (self.position, most.min(self.end - self.position));
        self.position += length;
        match &self.source {
            Source::Memory(bytes) => Ok(bytes[start as usize..][..length as usize].into()),
            Source::File(file) => {
                let mut chunk = vec![0; length as usize];
                file.read_exact_at(&mut chunk, start)?;
                Ok(chunk.into())
            }
        }
    }

    /// Copies what is left to the same offsets of `target`.
    fn copy_rest(&mut self, source: &File, target: &File) -> io::Result<()> {
        while self.position < self.end {
            let (mut from, mut to) = (self.position, self.position);
            let length = (self.end - from).min(1 << 30) as usize;
            match copy_file_range(source, Some(&mut from), target, Some(&mut to), length) {
                Ok(copied @ 1..) => self.position += copied as u64,
                // The kernel does not copy between all file systems.
                _ => target.write_all_at(&self.read(CHUNK_BYTES)?, to)?,
            }
        }
        Ok(())
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = io::Result<Cow<'a, [u8]>>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.position < self.end).then(|| self.read(CHUNK_BYTES))
    }
}
