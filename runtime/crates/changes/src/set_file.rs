//! Entries on disk, with the bytes of every file that they name. `docs/store.md` has the format.

use std::collections::hash_map::{self, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::Not;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, fstatvfs, linkat, syncfs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::folder::{Folder, at, split};
use super::name::Name;
use super::node::{Content, Loose, Node};
use super::parallel;

/// A larger file is kept on its own, where it can be a hard link or have holes.
const MAX_PACKED_BYTES: u64 = 256 << 10;
/// Packing is a copy, so once a pack is this large, or takes an eighth of the free space, the files
/// of the store are linked instead.
const PACK_BUDGET: u64 = 4 << 20;
/// A copy of such a file costs no more than its line in the index, so it is always packed.
const TINY_BYTES: u64 = 256;
/// With more files, one sync of the file system is quicker than one for each.
const MAX_SEPARATE_SYNCS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Line {
    path: Name,
    before: Stored,
    after: Stored,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inherited: Option<Stored>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<Name>,
    #[serde(default, skip_serializing_if = "Not::not")]
    base_unknown: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    ignored: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    sensitive: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    reverted: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stored {
    Absent,
    Special,
    Folder {
        mode: u32,
    },
    Link(Name),
    Packed {
        mode: u32,
        offset: u64,
        size: u64,
        /// The number of the file that holds the bytes, if that is not `pack`.
        #[serde(default, skip_serializing_if = "is_zero")]
        file: usize,
    },
    Large {
        mode: u32,
        number: usize,
    },
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// Creates the set file `path`, synced. A crash can leave a part of it, so nothing may refer to it
/// before this returns. An entry whose `before` is written to meanwhile is stored with its base
/// unknown.
pub fn write(path: &Path, header: &impl Serialize, entries: &[Entry]) -> io::Result<()> {
    parallel::sync(&draft(path, header, entries)?).inspect_err(|_| drop(fs::remove_dir_all(path)))
}

/// As [`write`], but returns the files that are still to be synced.
pub(super) fn draft(
    path: &Path,
    header: &impl Serialize,
    entries: &[Entry],
) -> io::Result<Vec<File>> {
    fs::create_dir(path)?;
    fill(path, header, entries).inspect_err(|_| drop(fs::remove_dir_all(path)))
}

/// As [`write`], but `path` appears whole or not at all, and stays as it is if it exists.
pub(super) fn publish(path: &Path, header: &impl Serialize, entries: &[Entry]) -> io::Result<()> {
    let (parent, _) = split(path);
    let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(parent)?;
    parallel::sync(&fill(draft.path(), header, entries)?)?;
    match fs::rename(draft.path(), path) {
        Err(error) if !path.exists() => Err(error),
        _ => File::open(parent)?.sync_all(),
    }
}

fn fill(path: &Path, header: &impl Serialize, entries: &[Entry]) -> io::Result<Vec<File>> {
    let folder = Folder::open(path)?;
    let mut index = BufWriter::with_capacity(64 << 10, folder.make_file("index")?);
    let pack = BufWriter::with_capacity(64 << 10, folder.make_file("pack")?);
    let free = fstatvfs(&folder).map(|it| it.f_bavail.saturating_mul(it.f_frsize))?;
    let (pack_budget, borrowed, unsynced) = (PACK_BUDGET.min(free / 8), Vec::new(), Vec::new());
    let mut writer = Writer { folder, pack, packed: 0, pack_budget, files: 0, borrowed, unsynced };
    write_line(&mut index, header)?;
    for entry in entries {
        write_line(&mut index, &writer.line(entry).map_err(at(&entry.path))?)?;
    }
    let Writer { pack, mut unsynced, folder, files, .. } = writer;
    if files > MAX_SEPARATE_SYNCS {
        syncfs(&folder)?;
    }
    unsynced.extend([pack.into_inner()?, index.into_inner()?]);
    unsynced.extend([File::open(path)?, File::open(split(path).0)?]);
    Ok(unsynced)
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

struct Writer {
    folder: Folder,
    pack: BufWriter<File>,
    packed: u64,
    pack_budget: u64,
    /// How many numbered files there are.
    files: usize,
    /// The packs of other sets that were met, each with its number here if it could be linked.
    borrowed: Vec<(Arc<File>, Option<usize>)>,
    unsynced: Vec<File>,
}

impl Writer {
    fn line(&mut self, entry: &Entry) -> io::Result<Line> {
        let before = self.keep(&entry.before);
        let has_moved = entry.before.live().is_some_and(|file| !file.is_intact());
        Ok(Line {
            path: Name::new(&entry.path),
            before: if has_moved { before.unwrap_or(Stored::Absent) } else { before? },
            after: self.keep(&entry.after)?,
            inherited: entry.inherited.as_ref().map(|node| self.keep(node)).transpose()?,
            from: entry.from.as_ref().map(Name::new),
            base_unknown: entry.base_unknown || has_moved,
            ignored: entry.ignored,
            sensitive: entry.sensitive,
            reverted: entry.reverted,
        })
    }

    fn keep(&mut self, node: &Node) -> io::Result<Stored> {
        Ok(match *node {
            Node::Absent => Stored::Absent,
            Node::Special => Stored::Special,
            Node::Folder(mode) => Stored::Folder { mode },
            Node::Link(ref target) => Stored::Link(Name::new(target)),
            Node::File(mode, ref content) => self.keep_file(mode, content)?,
        })
    }

    fn keep_file(&mut self, mode: u32, content: &Content) -> io::Result<Stored> {
        let size = content.size();
        let is_large = size > MAX_PACKED_BYTES;
        let number = self.files + 1;
        let name = OsString::from(number.to_string());
        match *content {
            Content::Packed { ref pack, offset, .. } => {
                if let Some(file) = self.borrow(pack, number, &name) {
                    return Ok(Stored::Packed { mode, offset, size, file });
                }
            }
            Content::Loose(ref loose)
                if loose.is_frozen
                    && (is_large || size > TINY_BYTES && self.packed + size > self.pack_budget)
                    && loose.hard_link(&self.folder, &name).is_ok() =>
            {
                self.add_file(|folder| folder.file(&name))?;
                return Ok(Stored::Large { mode, number });
            }
            _ => {}
        }
        if is_large {
            let file = self.folder.make_file(&name)?;
            content.write_to(&file)?;
            self.add_file(|_| Ok(file))?;
            return Ok(Stored::Large { mode, number });
        }
        self.pack.write_all(&content.bytes()?.unwrap_or_default())?;
        self.packed += size;
        Ok(Stored::Packed { mode, offset: self.packed - size, size, file: 0 })
    }

    /// Links the pack of another set, which is synced already, and returns its number here.
    fn borrow(&mut self, pack: &Arc<File>, number: usize, name: &OsStr) -> Option<usize> {
        if let Some((_, known)) = self.borrowed.iter().find(|(it, _)| Arc::ptr_eq(it, pack)) {
            return *known;
        }
        let open = format!("/proc/self/fd/{}", pack.as_raw_fd());
        let linked = linkat(CWD, open, &self.folder, name, AtFlags::SYMLINK_FOLLOW);
        let linked = linked.inspect_err(|error| log::debug!("copying from a pack: {error}"));
        self.files += usize::from(linked.is_ok());
        self.borrowed.push((pack.clone(), linked.ok().map(|()| number)));
        linked.ok().map(|()| number)
    }

    fn add_file(&mut self, open: impl FnOnce(&Folder) -> io::Result<File>) -> io::Result<()> {
        self.files += 1;
        if self.files <= MAX_SEPARATE_SYNCS {
            self.unsynced.push(open(&self.folder)?);
        }
        Ok(())
    }
}

/// Reads only the header of the set file `path`.
pub fn read_header<H: DeserializeOwned>(path: &Path) -> io::Result<H> {
    let mut line = String::new();
    BufReader::new(File::open(path.join("index"))?).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

pub fn read<H: DeserializeOwned>(path: &Path) -> io::Result<(H, Vec<Entry>)> {
    let root = Arc::new(Folder::open(path)?);
    let mut packs = HashMap::from([(0, Arc::new(root.file("pack")?))]);
    let mut node = |stored| -> io::Result<Node> {
        Ok(match stored {
            Stored::Absent => Node::Absent,
            Stored::Special => Node::Special,
            Stored::Folder { mode } => Node::Folder(mode),
            Stored::Link(target) => Node::Link(target.into_path().into()),
            Stored::Packed { mode, offset, size, file } => {
                let pack = match packs.entry(file) {
                    hash_map::Entry::Occupied(known) => known.into_mut(),
                    hash_map::Entry::Vacant(new) => new.insert(root.file(file.to_string())?.into()),
                };
                Node::File(mode, Content::Packed { pack: pack.clone(), offset, size })
            }
            Stored::Large { mode, number } => {
                let path = PathBuf::from(number.to_string());
                let status = root.status(path.as_os_str())?.ok_or(io::ErrorKind::NotFound)?;
                let loose = Loose { root: root.clone(), path, status, is_frozen: true };
                Node::File(mode, Content::Loose(loose.into()))
            }
        })
    };
    let mut lines = BufReader::with_capacity(64 << 10, root.file("index")?).lines();
    let header = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    let entries = lines.map(|line| {
        let line: Line = serde_json::from_str(&line?)?;
        Ok(Entry {
            path: line.path.into_path(),
            before: node(line.before)?,
            after: node(line.after)?,
            inherited: line.inherited.map(&mut node).transpose()?,
            from: line.from.map(Name::into_path),
            base_unknown: line.base_unknown,
            ignored: line.ignored,
            sensitive: line.sensitive,
            reverted: line.reverted,
            ..Entry::default()
        })
    });
    Ok((header, entries.collect::<io::Result<_>>()?))
}
