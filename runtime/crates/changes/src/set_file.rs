//! Entries on disk, with the bytes of every file that they name. `docs/store.md` has the format.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::Not;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::folder::{Folder, Status, at, split};
use super::name::Name;
use super::node::{Content, Loose, Node};
use super::parallel;

/// A larger file is kept on its own, where it can be a hard link or have holes.
const MAX_PACKED_BYTES: u64 = 256 << 10;
/// How many of those are held open, to be synced together.
const MAX_UNSYNCED: usize = 32;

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
    Folder { mode: u32 },
    Link(Name),
    Packed { mode: u32, offset: u64, size: u64 },
    Large { mode: u32, number: usize },
}

/// Creates the vault `path`, synced. A crash can leave a part of it, so nothing may refer to it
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
    let mut writer = Writer { folder, pack, packed: 0, large: 0, unsynced: Vec::new() };
    write_line(&mut index, header)?;
    for entry in entries {
        write_line(&mut index, &writer.line(entry).map_err(at(&entry.path))?)?;
    }
    let Writer { pack, mut unsynced, .. } = writer;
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
    large: usize,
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
            Node::File(mode, ref content) if content.size() > MAX_PACKED_BYTES => {
                if self.unsynced.len() == MAX_UNSYNCED {
                    parallel::sync(&std::mem::take(&mut self.unsynced))?;
                }
                self.large += 1;
                self.unsynced.push(self.keep_large(content, self.large.to_string().as_ref())?);
                Stored::Large { mode, number: self.large }
            }
            Node::File(mode, ref content) => {
                let offset = self.packed;
                self.pack.write_all(&content.bytes()?.unwrap_or_default())?;
                self.packed += content.size();
                Stored::Packed { mode, offset, size: content.size() }
            }
        })
    }

    fn keep_large(&self, content: &Content, name: &OsStr) -> io::Result<File> {
        if let Content::Loose(loose) = content
            && loose.is_frozen
            && loose.hard_link(&self.folder, name).is_ok()
        {
            return self.folder.file(name);
        }
        let file = self.folder.make_file(name)?;
        content.write_to(&file)?;
        Ok(file)
    }
}

pub fn read<H: DeserializeOwned>(path: &Path) -> io::Result<(H, Vec<Entry>)> {
    let root = Arc::new(Folder::open(path)?);
    let pack = Arc::new(root.file("pack")?);
    let node = |stored| -> io::Result<Node> {
        Ok(match stored {
            Stored::Absent => Node::Absent,
            Stored::Special => Node::Special,
            Stored::Folder { mode } => Node::Folder(mode),
            Stored::Link(target) => Node::Link(target.into_path().into()),
            Stored::Packed { mode, offset, size } => {
                Node::File(mode, Content::Packed { pack: pack.clone(), offset, size })
            }
            Stored::Large { mode, number } => {
                let path = PathBuf::from(number.to_string());
                let status = Status::of(root.file(&path)?)?;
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
            inherited: line.inherited.map(node).transpose()?,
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
