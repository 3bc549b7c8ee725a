//! Pairs deleted files with the added ones that they became.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use super::entry::Entry;
use super::node::{Content, Node};

/// Edited files are compared pair by pair, so only where there are this few on each side.
const MAX_CANDIDATES: usize = 200;
const MAX_COMPARED_BYTES: u64 = 256 << 10;

/// Sets `from` on each added entry that has a deleted one's content, or at least half its lines.
/// A file that moved to an ignored path is no longer ignored, or applying would lose it.
pub(super) fn detect(entries: &mut [Entry]) -> io::Result<()> {
    let mut deleted = files(entries, |it| (it.is_deletion() && !it.ignored).then_some(&it.before));
    let mut added = files(entries, |it| it.is_addition().then_some(&it.after));
    let mut pairs = Vec::new();
    for by_name in [true, false] {
        pair_identical(entries, &mut deleted, &mut added, by_name, &mut pairs)?;
    }
    if deleted.len() <= MAX_CANDIDATES {
        let names: HashSet<_> = deleted.iter().map(|it| entries[it.0].path.file_name()).collect();
        added
            .retain(|it| !entries[it.0].ignored || names.contains(&entries[it.0].path.file_name()));
        if !deleted.is_empty() && added.len() <= MAX_CANDIDATES {
            pair_similar(&deleted, &added, &mut pairs)?;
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
    let (deleted, added) = (lines_of(deleted)?, lines_of(added)?);
    let mut scored = Vec::new();
    for (old, old_lines) in &deleted {
        for (new, new_lines) in &added {
            let most = old_lines.len().max(new_lines.len());
            let percent = old_lines.intersection(new_lines).count() * 100 / most.max(1);
            scored.extend((percent >= 50).then_some((100 - percent, *old, *new)));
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

fn lines_of(side: &Side) -> io::Result<Vec<(usize, HashSet<u64>)>> {
    let mut all = Vec::new();
    for (index, content) in side.iter().filter(|file| file.1.size() <= MAX_COMPARED_BYTES) {
        if let Some(text) = content.text()? {
            all.push((*index, text.split_inclusive(|&byte| byte == b'\n').map(hash).collect()));
        }
    }
    Ok(all)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
