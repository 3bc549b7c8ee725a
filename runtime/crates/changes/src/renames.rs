//! Pairs deleted files with the added ones that they became.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use super::entry::Entry;
use super::node::{Content, Node};

/// Edited files are compared pair by pair. With more pairs, only files of the same name are.
const MAX_PAIRS: usize = 200 * 200;
/// For all the files of one side together.
const MAX_COMPARED_BYTES: u64 = 8 << 20;

/// Sets `from` on each added entry that has a deleted one's content, or at least half of it.
/// A file that moved to an ignored path is no longer ignored, or applying would lose it.
pub(super) fn detect(entries: &mut [Entry]) -> io::Result<()> {
    let mut deleted = files(entries, |it| (it.is_deletion() && !it.ignored).then_some(&it.before));
    let mut added = files(entries, |it| it.is_addition().then_some(&it.after));
    let mut pairs = Vec::new();
    for by_name in [true, false] {
        pair_identical(entries, &mut deleted, &mut added, by_name, &mut pairs)?;
    }
    let name = |file: &(usize, Content)| entries[file.0].path.file_name();
    let names: HashSet<_> = deleted.iter().map(name).collect();
    added.retain(|file| !entries[file.0].ignored || names.contains(&name(file)));
    if deleted.len() * added.len() <= MAX_PAIRS {
        pair_similar(&deleted, &added, &mut pairs)?;
    } else {
        let mut namesakes = HashMap::<_, (Side, Side)>::new();
        deleted.iter().for_each(|it| namesakes.entry(name(it)).or_default().0.push(it.clone()));
        added.iter().for_each(|it| namesakes.entry(name(it)).or_default().1.push(it.clone()));
        for (deleted, added) in namesakes.values().filter(|it| it.0.len() * it.1.len() <= MAX_PAIRS)
        {
            pair_similar(deleted, added, &mut pairs)?;
        }
    }
    for (old, new) in pairs {
        entries[new].from = Some(entries[old].path.clone());
        entries[new].ignored = false;
    }
    Ok(())
}

/// An entry's index, and its file.
type Side = Vec<(usize, Content)>;

fn files(entries: &[Entry], side: impl Fn(&Entry) -> Option<&Node>) -> Side {
    let file = |(index, entry)| match side(entry)? {
        Node::File(_, content) => Some((index, content.clone())),
        _ => None,
    };
    entries.iter().enumerate().filter_map(file).collect()
}

fn pair_identical(
    entries: &[Entry],
    deleted: &mut Side,
    added: &mut Side,
    by_name: bool,
    pairs: &mut Vec<(usize, usize)>,
) -> io::Result<()> {
    let shape = |(index, content): &(usize, Content)| {
        (content.size(), entries[*index].path.file_name().filter(|_| by_name))
    };
    let old_shapes: HashSet<_> = deleted.iter().map(shape).collect();
    let mut shapes: HashSet<_> =
        added.iter().map(shape).filter(|it| old_shapes.contains(it)).collect();
    shapes.remove(&(0, None));
    let key = |file: &(usize, Content)| -> io::Result<_> {
        Ok((shape(file), hash(file.1.reader()?.next().transpose()?)))
    };
    let mut candidates = HashMap::<_, Vec<_>>::new();
    for old in deleted.iter().rev().filter(|old| shapes.contains(&shape(old))) {
        candidates.entry(key(old)?).or_default().push(old);
    }
    let mut paired = HashSet::new();
    for new in added.iter().filter(|new| shapes.contains(&shape(new))) {
        if let Some(alike) = candidates.get_mut(&key(new)?)
            && let Some(&old) = alike.last()
            && old.1.same(&new.1)?
        {
            alike.pop();
            pairs.push((old.0, new.0));
            paired.extend([old.0, new.0]);
        }
    }
    deleted.retain(|file| !paired.contains(&file.0));
    added.retain(|file| !paired.contains(&file.0));
    Ok(())
}

fn pair_similar(deleted: &Side, added: &Side, pairs: &mut Vec<(usize, usize)>) -> io::Result<()> {
    let (deleted, added) = (lines_of(deleted, added)?, lines_of(added, deleted)?);
    let mut scored = Vec::new();
    for old in &deleted {
        for new in added.iter().filter(|new| are_of_like_size(old.size, new.size)) {
            let shared =
                old.bytes.iter().filter_map(|(line, own)| Some(own.min(new.bytes.get(line)?)));
            let percent = shared.sum::<u64>() * 100 / old.size.max(new.size).max(1);
            scored.extend((percent >= 50).then_some((100 - percent, old.index, new.index)));
        }
    }
    scored.sort_unstable();
    let mut paired = HashSet::new();
    for (_, old, new) in scored {
        if !paired.contains(&old) && !paired.contains(&new) {
            paired.extend([old, new]);
            pairs.push((old, new));
        }
    }
    Ok(())
}

fn are_of_like_size(one: u64, other: u64) -> bool {
    one.min(other) >= one.max(other) / 2
}

/// A text file, as the bytes that each of its distinct lines takes up.
struct Lines {
    index: usize,
    size: u64,
    bytes: HashMap<u64, u64>,
}

/// Reads the files of `side` that could be like one of `others`.
fn lines_of(side: &Side, others: &Side) -> io::Result<Vec<Lines>> {
    let (mut all, mut room) = (Vec::new(), MAX_COMPARED_BYTES);
    for &(index, ref content) in side {
        let size = content.size();
        if size <= room
            && others.iter().any(|(_, other)| are_of_like_size(size, other.size()))
            && let Some(text) = content.text()?
        {
            let mut bytes = HashMap::new();
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                *bytes.entry(hash(line)).or_default() += line.len() as u64;
            }
            room -= size;
            all.push(Lines { index, size, bytes });
        }
    }
    Ok(all)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
