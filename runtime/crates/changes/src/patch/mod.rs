//! Prints changes as a patch that `git apply` accepts. What git's format cannot express, such as an
//! empty folder, goes into comment lines above the patch.

mod hunks;

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::Sha256;
use subjail_base::text::{count, inert, is_deceptive};

use super::entry::{Entry, Shown, shown};
use super::node::{Content, Node};
use hunks::{Lines, object_id};

pub struct Printer<'a> {
    pub out: &'a mut dyn Write,
    /// The folder that names start from.
    pub top: &'a Path,
    /// For a person: lines are escaped, and a binary file takes one line.
    pub is_readable: bool,
    /// How the repository names its objects. Git checks a binary patch by those names.
    pub is_sha256: bool,
}

/// One side of a file's patch.
#[derive(Clone, Copy)]
struct Side<'a>(&'a Path, &'a Node);

type Texts<'a> = Option<(Cow<'a, [u8]>, Cow<'a, [u8]>)>;

impl Printer<'_> {
    pub fn comment(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.out, "# {}", inert(line))
    }

    pub fn patch(&mut self, entries: &[Entry]) -> io::Result<()> {
        let changes = shown(entries);
        let is_in_git =
            |change: &&Shown| self.relative(&change.entry.path).iter().any(|it| it == ".git");
        let (in_git, plain): (Vec<_>, Vec<_>) = changes.iter().partition(is_in_git);
        for change in &changes {
            for note in notes(change) {
                self.comment(&format!("{note}: {}", self.name("", &change.entry.path)))?;
            }
        }
        if changes.iter().any(|change| !change.entry.path.starts_with(self.top)) {
            self.comment("paths that start with ../ need `git apply --unsafe-paths`")?;
        }
        // Git refuses a patch that writes into a `.git`, but the reader must see what is there.
        for change in
            in_git.iter().filter(|it| it.entry.path.extension() != Some("sample".as_ref()))
        {
            let mut text = Vec::new();
            Printer { out: &mut text, is_readable: true, ..*self }.change(change)?;
            for line in String::from_utf8_lossy(&text).lines() {
                writeln!(self.out, "# {line}")?;
            }
        }
        plain.into_iter().try_for_each(|change| self.change(change))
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

    fn change(&mut self, change: &Shown) -> io::Result<()> {
        let old = Side(&change.old().path, &change.old().before);
        let new = Side(&change.entry.path, &change.entry.after);
        if matches!(
            (old.1, new.1),
            (Node::File(..), Node::Link(_)) | (Node::Link(_), Node::File(..))
        ) {
            self.file(old, Side(old.0, &Node::Absent))?;
            return self.file(Side(new.0, &Node::Absent), new);
        }
        self.file(old, new)
    }

    fn file(&mut self, Side(old_path, old): Side, Side(new_path, new): Side) -> io::Result<()> {
        let (before, after) = (old.content(), new.content());
        let is_same = match (&before, &after) {
            (Some(before), Some(after)) => before.same(after)?,
            _ => false,
        };
        let (mut header, mut kept_mode) = (String::new(), String::new());
        match (git_mode(old), git_mode(new)) {
            (None, None) => return Ok(()),
            (None, Some(mode)) => header = format!("new file mode {mode}\n"),
            (Some(mode), None) => header = format!("deleted file mode {mode}\n"),
            (Some(old), Some(new)) if old != new => {
                header = format!("old mode {old}\nnew mode {new}\n")
            }
            (Some(mode), _) => kept_mode = format!(" {mode}"),
        }
        if old_path != new_path {
            header += if is_same { "similarity index 100%\n" } else { "" };
            let (from, to) = (self.name("", old_path), self.name("", new_path));
            header += &format!("rename from {from}\nrename to {to}\n");
        }
        if is_same && header.is_empty() {
            return Ok(());
        }
        let (old_name, new_name) = (self.name("a/", old_path), self.name("b/", new_path));
        write!(self.out, "diff --git {old_name} {new_name}\n{header}")?;
        if is_same {
            return Ok(());
        }
        if !self.is_readable {
            let id = if self.is_sha256 { object_id::<Sha256> } else { object_id::<Sha1> };
            writeln!(
                self.out,
                "index {}..{}{kept_mode}",
                id(before.as_ref())?,
                id(after.as_ref())?
            )?;
        }
        match self.texts(&before, &after)? {
            Some((old, new)) if old == new => Ok(()),
            Some((old, new)) => {
                let old_name = if before.is_some() { &old_name } else { "/dev/null" };
                let new_name = if after.is_some() { &new_name } else { "/dev/null" };
                writeln!(self.out, "--- {old_name}\n+++ {new_name}")?;
                Lines::compare(&old, &new).write(self.out, self.is_readable)
            }
            None if self.is_readable => {
                writeln!(self.out, "Binary file: {} -> {} bytes", size(&before), size(&after))
            }
            None => {
                hunks::write_binary(self.out, after.as_ref().unwrap_or(&Content::Memory([].into())))
            }
        }
    }

    fn texts<'c>(
        &self,
        old: &'c Option<Content>,
        new: &'c Option<Content>,
    ) -> io::Result<Texts<'c>> {
        // A few zero bytes must not hide a script from its reader.
        let is_text = |bytes: &Cow<[u8]>| match memchr::memchr_iter(0, bytes).count() {
            0 => true,
            zeros => {
                self.is_readable
                    && (str::from_utf8(bytes).is_ok() && zeros * 8 < bytes.len()
                        || bytes.starts_with(b"#!"))
            }
        };
        let text = |side: &'c Option<Content>| match side {
            Some(content) => content.bytes().map(|bytes| bytes.filter(is_text)),
            None => Ok(Some(Cow::default())),
        };
        Ok(text(old)?.zip(text(new)?))
    }

    fn relative(&self, path: &Path) -> PathBuf {
        let shared = self.top.iter().zip(path).take_while(|(ours, theirs)| ours == theirs).count();
        let up = self.top.iter().skip(shared).map(|_| "..".as_ref());
        let relative: PathBuf = up.chain(path.iter().skip(shared)).collect();
        if relative.as_os_str().is_empty() { ".".into() } else { relative }
    }

    /// Quoted as git quotes, unless every character can be seen for what it is.
    fn name(&self, prefix: &str, path: &Path) -> String {
        let path = self.relative(path);
        let is_odd = |it: char| it.is_whitespace() || is_deceptive(it) || it == '"' || it == '\\';
        if let Some(plain) = path.to_str().filter(|name| !name.contains(is_odd)) {
            return format!("{prefix}{plain}");
        }
        let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
            b'"' | b'\\' | b'\n' | b'\t' => byte.escape_ascii().to_string(),
            b' '..=b'~' => char::from(byte).into(),
            _ => format!("\\{byte:03o}"),
        });
        format!("\"{prefix}{}\"", escaped.collect::<String>())
    }
}

fn size(content: &Option<Content>) -> u64 {
    content.as_ref().map_or(0, Content::size)
}

fn git_mode(node: &Node) -> Option<&'static str> {
    match node {
        Node::File(mode, _) => Some(if mode & 0o100 == 0 { "100644" } else { "100755" }),
        Node::Link(_) => Some("120000"),
        _ => None,
    }
}

/// What the patch itself does not say of a change.
fn notes(change: &Shown) -> Vec<String> {
    let is_usual = |mode: &u32| matches!(mode, 0o644 | 0o755 | 0o664 | 0o775);
    let own = match (&change.old().before, &change.entry.after) {
        (Node::Folder(old), Node::Folder(new)) => {
            Some(format!("folder mode {old:03o} -> {new:03o}"))
        }
        (_, Node::Folder(mode)) => Some(format!("new folder, mode {mode:03o}")),
        (Node::File(old, _), Node::File(new, _)) => {
            let is_said = old == new || old ^ new == 0o111 && is_usual(new);
            (!is_said).then(|| format!("mode {old:03o} -> {new:03o}"))
        }
        (_, Node::File(mode, _)) if !is_usual(mode) => Some(format!("mode {mode:03o}")),
        (Node::Folder(_), _) => Some("deleted folder".into()),
        _ => None,
    };
    let sensitive = change.is_sensitive().then(|| "sensitive".into());
    let unknown =
        change.is_base_unknown().then(|| "also changed on the host during the run".into());
    [sensitive, unknown, own].into_iter().flatten().collect()
}
