//! Prints changes as a patch that `git apply` accepts. What git's format cannot express, such as an
//! empty folder, goes into comment lines above the patch.

mod convert;
mod hunks;
mod stat;

pub use convert::for_git_apply;
pub(crate) use hunks::object_id;
pub use hunks::with_hunks;

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::text::{inert, is_deceptive};

use super::entry::{Entry, Shown, shown};
use super::name::Name;
use super::node::{Content, Node};
use hunks::Lines;

pub struct Printer<'a> {
    pub out: &'a mut dyn Write,
    /// The folder that names start from.
    pub top: &'a Path,
    /// For a person: lines are escaped, and a binary file takes one line.
    pub is_readable: bool,
    /// How the repository names its objects. Git checks a binary patch by those names.
    pub is_sha256: bool,
}

/// One change as a reader sees it. Its text is escaped already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePatch {
    /// Absolute.
    pub path: Name,
    pub title: String,
    pub kind: subjail_base::ChangeKind,
    pub is_sensitive: bool,
    /// What its hunks do not say, such as a new mode.
    pub notes: Vec<String>,
    /// Each starts with its `@@` line.
    pub hunks: Vec<String>,
    /// Its hunks can be applied one by one.
    pub is_divisible: bool,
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

    /// Each change by itself, for a view that lets its reader choose among them.
    pub fn split(&self, entries: &[Entry]) -> io::Result<Vec<FilePatch>> {
        let split = |change: Shown| {
            let mut text = Vec::new();
            Printer { out: &mut text, is_readable: true, ..*self }.change(&change)?;
            let text = String::from_utf8_lossy(&text);
            // No line of a hunk's body starts as its head does.
            let mut parts = text.split("\n@@");
            let is_detail =
                |it: &&str| !["diff ", "--- ", "+++ "].iter().any(|s| it.starts_with(s));
            let details = parts.next().unwrap_or_default().lines().filter(is_detail);
            let from = change.source.map(|source| self.bare_name(&source.path) + " => ");
            let is_file = |node: &Node| matches!(node, Node::File(..));
            Ok(FilePatch {
                path: Name::new(&change.entry.path),
                title: from.unwrap_or_default() + &self.bare_name(&change.entry.path),
                kind: change.kind(),
                is_sensitive: change.is_sensitive(),
                notes: notes(&change).into_iter().chain(details.map(str::to_owned)).collect(),
                hunks: parts.map(|part| format!("@@{}", part.trim_end_matches('\n'))).collect(),
                is_divisible: is_file(&change.entry.before) && is_file(&change.entry.after),
            })
        };
        shown(entries).into_iter().map(split).collect()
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
            let id = |content| object_id(content, self.is_sha256);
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

    /// For a list, where a space needs no quotes.
    fn bare_name(&self, path: &Path) -> String {
        let is_odd = |it: char| is_deceptive(it) || it == '"' || it == '\\';
        let plain = self.relative(path).to_str().filter(|it| !it.contains(is_odd)).map(Into::into);
        plain.unwrap_or_else(|| self.name("", path))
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
    let category = change.category().map(|category| category.to_string());
    let unknown =
        change.is_base_unknown().then(|| "also changed on the host during the run".into());
    [sensitive, category, unknown, own].into_iter().flatten().collect()
}
