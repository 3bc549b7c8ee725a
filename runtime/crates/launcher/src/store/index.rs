//! Finds runs in a long history without parsing it.
//!
//! The file `index` has a short key for each run in the first part of `history`. It is only a
//! cache: a reader adds the lines that came later, and starts afresh if the index does not fit.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use subjail_base::report::State;
use subjail_changes::folder::if_present;

use super::{ID_DIGITS, Run, Store, stable_hash};

pub(super) const INDEX: &str = "index";
/// The index is written again once this much of the history is not in it.
pub(super) const MAX_LAG_BYTES: u64 = 128 << 10;

const KEY_BYTES: usize = 48;
const STATES: [State; 6] = [
    State::Running,
    State::Pending,
    State::Clean,
    State::Applied,
    State::Replaced,
    State::Discarded,
];

/// What a search needs to know of a run. Texts are hashed, so a match is only a candidate.
#[derive(Clone, Copy)]
pub(super) struct Key([u8; KEY_BYTES]);

impl Key {
    /// `line` is the offset of the run's line in the history.
    pub fn new(run: &Run, line: u64) -> Option<Self> {
        let listing = &run.listing;
        let state = STATES.iter().position(|state| *state == listing.state)?;
        let output_kib = u32::try_from(run.output_bytes.div_ceil(1024)).unwrap_or(u32::MAX);
        let fields: [&[u8]; 9] = [
            &parse_id(&listing.id)?.to_le_bytes()[..6],
            &[state as u8, u8::from(!run.applies.is_empty())],
            &line.to_le_bytes(),
            &line.to_le_bytes(),
            &run.touched_ms.to_le_bytes(),
            &hash_text(listing.name.as_deref()).to_le_bytes(),
            &hash_path(&listing.workspace).to_le_bytes(),
            &hash_text(run.ancestors.first().map(String::as_str)).to_le_bytes(),
            &output_kib.to_le_bytes(),
        ];
        fields.concat().try_into().ok().map(Self)
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[offset..offset + N]);
        field
    }

    pub fn id(&self) -> u64 {
        u64::from_le_bytes(self.field(0)) & ((1 << 48) - 1)
    }

    pub fn state(&self) -> State {
        STATES.get(usize::from(self.0[6])).copied().unwrap_or(State::Discarded)
    }

    pub fn has_applies(&self) -> bool {
        self.0[7] != 0
    }

    /// Where its last line starts, which tells how the run stands.
    fn last_line(&self) -> u64 {
        u64::from_le_bytes(self.field(8))
    }

    /// Where its first line starts, which holds the report of a run that has no folder.
    fn first_line(&self) -> u64 {
        u64::from_le_bytes(self.field(16))
    }

    pub fn touched_ms(&self) -> u64 {
        u64::from_le_bytes(self.field(24))
    }

    pub fn name(&self) -> u32 {
        u32::from_le_bytes(self.field(32))
    }

    pub fn workspace(&self) -> u32 {
        u32::from_le_bytes(self.field(36))
    }

    /// The outermost jail around the run.
    pub fn outermost(&self) -> u32 {
        u32::from_le_bytes(self.field(40))
    }

    pub fn output_bytes(&self) -> u64 {
        u64::from(u32::from_le_bytes(self.field(44))) * 1024
    }

    fn update(&mut self, later: Self) {
        let first_line = self.first_line();
        *self = later;
        self.0[16..24].copy_from_slice(&first_line.to_le_bytes());
    }
}

pub(super) fn parse_id(id: &str) -> Option<u64> {
    u64::from_str_radix(id, 16).ok().filter(|_| id.len() == ID_DIGITS)
}

/// Zero stands for none.
pub(super) fn hash_text(text: Option<&str>) -> u32 {
    text.map_or(0, |text| (stable_hash(&[text.as_bytes()]) as u32).max(1))
}

pub(super) fn hash_path(path: &Path) -> u32 {
    stable_hash(&[path.as_os_str().as_bytes()]) as u32
}

#[derive(Default)]
pub(super) struct Index {
    history: Option<File>,
    /// How long the history was when it was read.
    length: u64,
    /// In the order of the runs' ends.
    pub keys: Vec<Key>,
}

impl Index {
    pub fn load(store: &Store) -> io::Result<Self> {
        let Some(history) = if_present(File::open(store.history_path()))? else {
            return Ok(Self::default());
        };
        let (mut keys, covered) = read_saved(store, &history).unwrap_or_else(|error| {
            log::debug!("reading the history without its index: {error}");
            (Vec::new(), 0)
        });
        let (later, last_line, length) = read_lines(&history, covered)?;
        merge(&mut keys, later);
        // The last line may still be growing, so it is always read again.
        if last_line - covered > MAX_LAG_BYTES
            && let Err(error) = save(store, &history, &keys, last_line)
        {
            log::debug!("cannot save the history's index: {error}");
        }
        Ok(Self { history: Some(history), length, keys })
    }

    /// Whether nothing was added to the history, or taken from it, since it was read.
    pub fn is_current(&self) -> bool {
        let status = self.history.as_ref().and_then(|history| history.metadata().ok());
        status.is_some_and(|status| status.nlink() > 0 && status.len() == self.length)
    }

    pub fn run(&self, key: &Key) -> io::Result<Run> {
        Ok(serde_json::from_slice(&self.read_until(key.last_line(), b'\t')?)?)
    }

    /// The report that the history holds for a run with no folder, or nothing.
    pub fn inline_report(&self, key: &Key) -> io::Result<Vec<u8>> {
        let line = self.read_until(key.first_line(), b'\n')?;
        Ok(split_line(&line).unwrap_or_default().1.to_vec())
    }

    fn read_until(&self, offset: u64, end: u8) -> io::Result<Vec<u8>> {
        let (mut text, mut chunk) = (Vec::new(), [0; 2048]);
        while let Some(history) = &self.history
            && let length @ 1.. = history.read_at(&mut chunk, offset + text.len() as u64)?
        {
            let found = memchr::memchr(end, &chunk[..length]);
            text.extend(&chunk[..found.unwrap_or(length)]);
            if found.is_some() {
                break;
            }
        }
        Ok(text)
    }
}

fn split_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'\t', line).map(|tab| (&line[..tab], line[tab + 1..].trim_ascii_end()))
}

/// The keys of the lines from `start` on, the offset of the last line, and that of its end.
fn read_lines(history: &File, start: u64) -> io::Result<(Vec<Key>, u64, u64)> {
    let mut reader = BufReader::with_capacity(64 << 10, history);
    reader.seek(SeekFrom::Start(start))?;
    let (mut keys, mut line, mut last, mut end) = (Vec::new(), Vec::new(), start, start);
    while reader.read_until(b'\n', &mut line)? > 0 {
        (last, end) = (end, end + line.len() as u64);
        // A crash or a full disk can cut a line short.
        let whole = split_line(&line).filter(|(_, it)| it.is_empty() || it.ends_with(b"}"));
        let run = whole.and_then(|(run, _)| serde_json::from_slice(run).ok());
        keys.extend(run.and_then(|run| Key::new(&run, last)));
        if !line.ends_with(b"\n") {
            break;
        }
        line.clear();
    }
    Ok((keys, last, end))
}

/// Adds the `later` keys of new runs to `keys`, and updates the others in place.
fn merge(keys: &mut Vec<Key>, later: Vec<Key>) {
    // A look into this table is many times quicker than hashing each old id.
    let mut may_recur = vec![false; 1 << 16];
    later.iter().for_each(|key| may_recur[usize::from(key.id() as u16)] = true);
    let recurring =
        keys.iter().enumerate().filter(|(_, it)| may_recur[usize::from(it.id() as u16)]);
    let mut places: HashMap<_, _> = recurring.map(|(place, key)| (key.id(), place)).collect();
    for key in later {
        let place = *places.entry(key.id()).or_insert(keys.len());
        match keys.get_mut(place) {
            Some(earlier) => earlier.update(key),
            None => keys.push(key),
        }
    }
}

/// Tells the first `length` bytes of this history from those of one that `gc` wrote in its place.
fn fingerprint(history: &File, length: u64) -> io::Result<u64> {
    let mut end = vec![0; length.min(4096) as usize];
    let offset = length - end.len() as u64;
    history.read_exact_at(&mut end, offset)?;
    Ok(stable_hash(&[&history.metadata()?.ino().to_le_bytes(), &end]))
}

/// The saved keys, and how much of the history they cover.
fn read_saved(store: &Store, history: &File) -> io::Result<(Vec<Key>, u64)> {
    let Some(file) = if_present(File::open(store.root.join(INDEX)))? else {
        return Ok((Vec::new(), 0));
    };
    let most = file.metadata()?.len() / KEY_BYTES as u64;
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let mut header = [[0; 8]; 3];
    reader.read_exact(header.as_flattened_mut())?;
    let [covered, expected, count] = header.map(u64::from_le_bytes);
    if count != most || fingerprint(history, covered)? != expected {
        return Err(io::Error::other("it was made for another history"));
    }
    let mut keys = Vec::with_capacity(count as usize + 1024);
    for _ in 0..count {
        let mut key = [0; KEY_BYTES];
        reader.read_exact(&mut key)?;
        keys.push(Key(key));
    }
    Ok((keys, covered))
}

fn save(store: &Store, history: &File, keys: &[Key], covered: u64) -> io::Result<()> {
    let draft = store.draft()?;
    let mut writer = io::BufWriter::with_capacity(64 << 10, draft.as_file());
    let header = [covered, fingerprint(history, covered)?, keys.len() as u64];
    writer.write_all(header.map(u64::to_le_bytes).as_flattened())?;
    keys.iter().try_for_each(|key| writer.write_all(&key.0))?;
    writer.into_inner()?.sync_data()?;
    fs::rename(draft.path(), store.root.join(INDEX))
}
