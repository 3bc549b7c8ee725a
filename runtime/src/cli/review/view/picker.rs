//! A run's diff as hunks, each of which its reader takes or rejects.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;

use subjail_base::text::count;
use subjail_changes::name::Name;
use subjail_launcher::review::{Apply, FilePatch, Hunks, Patches};

use super::page::{Page, Tone};

/// What an apply is to be narrowed to. If both are empty, it takes the whole run.
#[derive(Clone, Default)]
pub(super) struct Choice {
    paths: Vec<PathBuf>,
    hunks: Vec<Hunks>,
}

impl Choice {
    pub fn narrow(self, apply: &mut Apply) {
        if !self.paths.is_empty() || !self.hunks.is_empty() {
            (apply.paths, apply.hunks) = (self.paths, self.hunks);
        }
    }
}

/// One thing to decide on: a hunk, or a file that cannot be divided.
struct Piece {
    file: usize,
    /// Its lines on the page. A file's first piece has the file's title too.
    lines: Range<usize>,
    /// The line that shows what was decided.
    head: usize,
    /// A hash of its file's path and its lines, by which it is known in another diff.
    identity: u64,
    decision: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Taken,
    Rejected,
    Undecided,
    /// Some of a file's hunks are taken.
    Mixed,
}

#[derive(Default)]
pub(super) struct Picker {
    /// The path of each file.
    paths: Vec<Name>,
    pub fingerprint: u64,
    has_commits: bool,
    pieces: Vec<Piece>,
    /// The identities of the pieces that the reader has asked to apply since last rejecting any.
    /// They are still taken when an undo puts them back in the diff.
    once_taken: HashSet<u64>,
    current: usize,
    /// Whether a piece counts as taken until its reader says otherwise.
    pub takes_undecided: bool,
}

impl Picker {
    /// Also lays `patches` out on `page`.
    pub fn new(patches: Patches, page: &mut Page) -> Self {
        for line in &patches.commits {
            page.add(&line.text, if line.stands_out { Tone::Warning } else { Tone::Note });
        }
        let (mut pieces, has_commits) = (Vec::new(), !patches.commits.is_empty());
        for (file, patch) in patches.files.iter().enumerate() {
            let mut start = page.line_count();
            let mut end_piece = |head, hunks: &[String], page: &Page| {
                let lines = std::mem::replace(&mut start, page.line_count())..page.line_count();
                let identity = identity(&patch.path, hunks);
                pieces.push(Piece { file, lines, head, identity, decision: None });
            };
            let (title, is_divided) =
                (page.line_count(), patch.is_divisible && patch.hunks.len() > 1);
            add_title(patch, page);
            for (number, hunk) in patch.hunks.iter().enumerate() {
                let (head, mut lines) = (page.line_count(), hunk.split('\n'));
                // The file's title may be out of view by now.
                let file = if number > 0 { format!("{} ", patch.title) } else { String::new() };
                page.add(&(file + lines.next().unwrap_or_default()), Tone::HunkHead);
                lines.for_each(|line| page.add(line, tone_of(line)));
                if is_divided {
                    end_piece(head, &patch.hunks[number..=number], page);
                }
            }
            if !is_divided {
                end_piece(title, &patch.hunks, page);
            }
        }
        let (fingerprint, paths) =
            (fingerprint(&patches), patches.files.into_iter().map(|it| it.path).collect());
        Self { paths, fingerprint, has_commits, pieces, ..Self::default() }
    }

    /// How many pieces are taken, and how many there are.
    pub fn counts(&self) -> (usize, usize) {
        (self.pieces.iter().filter(|it| self.is_taken(it)).count(), self.pieces.len())
    }

    /// Takes over what was decided in `old`. If the diff has changed since, as it does when a part
    /// is applied, all of a file with a rejected hunk counts as rejected, but for `once_taken`.
    pub fn keep_decisions(&mut self, old: &Self) {
        self.once_taken.clone_from(&old.once_taken);
        if self.fingerprint == old.fingerprint {
            self.pieces
                .iter_mut()
                .zip(&old.pieces)
                .for_each(|(new, old)| new.decision = old.decision);
            self.current = old.current;
            return;
        }
        let is_rejected = |piece: &&Piece| piece.decision == Some(false);
        let rejected = old.pieces.iter().filter(is_rejected);
        let files: HashSet<_> = rejected.map(|it| old.paths[it.file].as_path()).collect();
        for piece in &mut self.pieces {
            let had_rejection = files.contains(self.paths[piece.file].as_path());
            piece.decision =
                (had_rejection && !self.once_taken.contains(&piece.identity)).then_some(false);
        }
    }

    /// Notes what its reader asks to apply.
    pub fn remember_taken(&mut self) {
        let (taken, rejected): (Vec<_>, _) = self.pieces.iter().partition(|it| self.is_taken(it));
        self.once_taken.extend(taken.iter().map(|it| it.identity));
        // Two hunks of a file may read the same.
        for piece in rejected {
            self.once_taken.remove(&piece.identity);
        }
    }

    /// What an apply would take, such as "2 of 3 hunks".
    pub fn describe(&self) -> Option<String> {
        let (taken, all) = self.counts();
        let commits = if self.has_commits && taken < all { " and no commit" } else { "" };
        (all > 0).then(|| format!("{taken} of {}{commits}", count(all as u64, "hunk")))
    }

    pub fn has_decisions(&self) -> bool {
        self.pieces.iter().any(|piece| piece.decision.is_some())
    }

    pub fn is_decided(&self) -> bool {
        self.pieces.iter().all(|piece| piece.decision.is_some())
    }

    pub fn current_lines(&self) -> Range<usize> {
        self.pieces.get(self.current).map_or(0..0, |piece| piece.lines.clone())
    }

    /// Takes or rejects the current piece or its whole file, and goes on to the next.
    pub fn decide(&mut self, takes: bool, is_for_file: bool, page: &mut Page) {
        let Some(piece) = self.pieces.get(self.current) else { return };
        let meant =
            if is_for_file { self.pieces_of(piece.file) } else { self.current..self.current + 1 };
        self.pieces[meant.clone()].iter_mut().for_each(|it| it.decision = Some(takes));
        if !takes {
            self.once_taken.clear();
        }
        self.go_to(meant.end, page);
    }

    /// Goes to the next or the previous piece, or to the first piece of such a file.
    pub fn step(&mut self, step: isize, is_by_file: bool, page: &mut Page) {
        let Some(piece) = self.pieces.get(self.current) else { return };
        let target = match is_by_file {
            true => self.pieces_of(piece.file.saturating_add_signed(step)).start,
            false => self.current.saturating_add_signed(step),
        };
        self.go_to(target, page);
    }

    /// After scrolling, makes sure that a decision is about a piece in view.
    pub fn follow(&mut self, page: &Page) {
        let seen = page.lines_in_view();
        let last = self.pieces.partition_point(|it| it.lines.start < seen.end).saturating_sub(1);
        self.current = self.current.max(self.piece_at(seen.start)).min(last);
    }

    /// What was decided of the file or the hunk that `line` heads.
    pub fn mark(&self, line: usize) -> Option<Mark> {
        let piece = self.pieces.get(self.piece_at(line))?;
        let mark = |piece: &Piece| match piece.decision {
            _ if self.is_taken(piece) => Mark::Taken,
            Some(_) => Mark::Rejected,
            None => Mark::Undecided,
        };
        if line == piece.head {
            return Some(mark(piece));
        }
        let marks = self.pieces[self.pieces_of(piece.file)].iter().map(mark);
        let both = |all, next| if all == next { all } else { Mark::Mixed };
        (line == piece.lines.start).then(|| marks.reduce(both))?
    }

    pub fn is_rejected(&self, line: usize) -> bool {
        let piece = self.pieces.get(self.piece_at(line));
        piece.is_some_and(|it| line >= it.head && it.decision == Some(false))
    }

    /// `None` if there are pieces and none of them is taken.
    pub fn choice(&self) -> Option<Choice> {
        let (taken, all) = self.counts();
        if taken == all {
            return Some(Choice::default());
        }
        let (mut choice, mut left) = (Choice::default(), Vec::new());
        for pieces in self.pieces.chunk_by(|a, b| a.file == b.file) {
            let path = &self.paths[pieces[0].file];
            let numbers: Vec<_> =
                (0..pieces.len()).filter(|&it| self.is_taken(&pieces[it])).collect();
            if numbers.len() == pieces.len() {
                choice.paths.push(path.as_path().into());
                continue;
            }
            left.push(path.as_path());
            choice
                .hunks
                .extend((!numbers.is_empty()).then(|| Hunks { path: path.clone(), numbers }));
        }
        // Naming a folder would take in what was rejected beneath it.
        let above: HashSet<_> = left.iter().flat_map(|it| it.ancestors()).collect();
        choice.paths.retain(|path| !above.contains(path.as_path()));
        (!choice.paths.is_empty() || !choice.hunks.is_empty()).then_some(choice)
    }

    fn is_taken(&self, piece: &Piece) -> bool {
        piece.decision.unwrap_or(self.takes_undecided)
    }

    fn go_to(&mut self, piece: usize, page: &mut Page) {
        if piece < self.pieces.len() {
            self.current = piece;
        }
        page.reveal(self.current_lines());
    }

    fn piece_at(&self, line: usize) -> usize {
        self.pieces.partition_point(|piece| piece.lines.end <= line)
    }

    fn pieces_of(&self, file: usize) -> Range<usize> {
        let start = |file| self.pieces.partition_point(|piece| piece.file < file);
        start(file)..start(file + 1)
    }
}

/// A number that changes when one of the hunks does.
pub(super) fn fingerprint(patches: &Patches) -> u64 {
    let mut hasher = DefaultHasher::new();
    patches.files.iter().for_each(|it| (&it.title, &it.notes, &it.hunks).hash(&mut hasher));
    hasher.finish()
}

/// Leaves out each hunk's head, whose line numbers change as other hunks are applied.
fn identity(path: &Name, hunks: &[String]) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.as_path().hash(&mut hasher);
    hunks.iter().for_each(|hunk| hunk.split_once('\n').map(|it| it.1).hash(&mut hasher));
    hasher.finish()
}

fn add_title(patch: &FilePatch, page: &mut Page) {
    let tone = if patch.is_sensitive { Tone::Warning } else { Tone::Title };
    page.add(&format!("{} {}", patch.kind, patch.title), tone);
    patch.notes.iter().for_each(|note| page.add(note, Tone::Note));
}

/// The first character of a hunk's line is the patch's own, and not the file's.
fn tone_of(line: &str) -> Tone {
    match line.bytes().next() {
        Some(b'+') => Tone::Added,
        Some(b'-') => Tone::Removed,
        _ => Tone::Plain,
    }
}
