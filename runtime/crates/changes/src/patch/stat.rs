//! The short forms of a patch: a line for each file.

use std::io;

use subjail_base::text::count;

use super::hunks::Lines;
use super::{Printer, size};
use crate::entry::{Entry, shown};

impl Printer<'_> {
    /// The path of each change. A renamed file has its new one.
    pub fn names(&mut self, entries: &[Entry]) -> io::Result<()> {
        let names: Vec<_> =
            shown(entries).iter().map(|it| self.bare_name(&it.entry.path)).collect();
        names.iter().try_for_each(|name| writeln!(self.out, "{name}"))
    }

    /// A line for each change, and the totals.
    pub fn stat(&mut self, entries: &[Entry]) -> io::Result<()> {
        let (mut rows, mut insertions, mut deletions) = (Vec::new(), 0u64, 0u64);
        for change in shown(entries) {
            let (old, new) = (change.old().before.content(), change.entry.after.content());
            let mut size = match self.texts(&old, &new)? {
                _ if old.is_none() && new.is_none() => format!("folder {}", change.kind()),
                None => format!("Bin {} -> {} bytes", size(&old), size(&new)),
                Some((old, new)) => {
                    let (added, removed) = Lines::compare(&old, &new).counts();
                    insertions += u64::from(added);
                    deletions += u64::from(removed);
                    let bar = |sign: &str, lines: u32| {
                        sign.repeat((lines * 40).div_ceil((added + removed).max(40)) as usize)
                    };
                    format!("{} {}{}", added + removed, bar("+", added), bar("-", removed))
                }
            };
            if change.is_sensitive() {
                size += " (sensitive)";
            } else if let Some(category) = change.category() {
                size += &format!(" ({category})");
            }
            let from = change.source.map(|source| self.name("", &source.path) + " => ");
            rows.push((from.unwrap_or_default() + &self.name("", &change.entry.path), size));
        }
        let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(60);
        for (name, size) in &rows {
            writeln!(self.out, " {name:width$} | {}", size.trim_end())?;
        }
        if rows.is_empty() {
            return Ok(());
        }
        let files = rows.len() as u64;
        let (insertions, deletions) =
            (count(insertions, "insertion"), count(deletions, "deletion"));
        writeln!(self.out, " {} changed, {insertions}(+), {deletions}(-)", count(files, "file"))
    }
}
