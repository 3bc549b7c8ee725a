//! The ignore rules and the index as they were before the run, so that a child cannot hide a change.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};

use super::folder::normalize;
use super::node::{Content, Node};
use super::view::MergedFs;
use crate::repository::{Config, Repository, index};

/// The rules that hold in one folder.
#[derive(Clone, Default)]
pub(super) struct Rules {
    /// The last one that matches decides.
    files: Vec<Rc<Gitignore>>,
    pub checkout: Option<Rc<Checkout>>,
}

pub(super) struct Checkout {
    repository: Repository,
    pub config: Config,
    tracked: OnceCell<Vec<Vec<u8>>>,
}

impl Rules {
    /// The rules for what `folder` holds, with those of the folders above it in its repository.
    pub fn starting_at(
        disk: &MergedFs,
        folder: &Path,
        around: Option<&Repository>,
    ) -> io::Result<Self> {
        let Some(repository) = around else { return Self::default().enter(disk, folder) };
        let mut rules = Self::of(disk, repository.clone()).with_file_in(disk, &repository.top);
        let mut path = repository.top.clone();
        for name in folder.strip_prefix(&path).into_iter().flatten() {
            path.push(name);
            if rules.matches(&path, true) && rules.tracks(disk, &path) == Some(false) {
                // The workspace is no part of that repository.
                return Self::default().enter(disk, folder);
            }
            rules = rules.enter(disk, &path)?;
        }
        Ok(rules)
    }

    /// The rules in `folder`, which these rules' folder holds.
    pub fn enter(&self, disk: &MergedFs, folder: &Path) -> io::Result<Self> {
        let marker = folder.join(".git");
        let git_dir = match disk.node(&marker)? {
            Node::Folder(_) => Some(marker),
            Node::File(..) => {
                disk.read(&marker).strip_prefix(b"gitdir:").map(|it| join(folder, it))
            }
            _ => None,
        };
        let inner = git_dir.map(|git_dir| {
            let common_dir = join(&git_dir, &disk.read(&git_dir.join("commondir")));
            Self::of(disk, Repository { top: folder.to_owned(), git_dir, common_dir })
        });
        Ok(inner.unwrap_or_else(|| self.clone()).with_file_in(disk, folder))
    }

    fn of(disk: &MergedFs, repository: Repository) -> Self {
        let config = Config::parse(&disk.read(&repository.common_dir.join("config")));
        let mut rules = Self::default();
        let global = gitconfig_excludes_path().and_then(|path| std::fs::read(path).ok());
        rules.add(&repository.top, &global.unwrap_or_default());
        rules.add(&repository.top, &disk.read(&repository.common_dir.join("info/exclude")));
        rules.checkout = Some(Rc::new(Checkout { repository, config, tracked: OnceCell::new() }));
        rules
    }

    fn with_file_in(mut self, disk: &MergedFs, folder: &Path) -> Self {
        self.add(folder, &disk.read(&folder.join(".gitignore")));
        self
    }

    fn add(&mut self, folder: &Path, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        let mut builder = GitignoreBuilder::new(folder);
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git passes over a pattern that it cannot read.
            let _ = builder.add_line(None, line);
        }
        self.files.extend(builder.build().ok().filter(|file| !file.is_empty()).map(Rc::new));
    }

    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.files.iter().rev().map(|file| file.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether the index lists `path` or something beneath it. `None` outside a repository.
    pub fn tracks(&self, disk: &MergedFs, path: &Path) -> Option<bool> {
        let checkout = self.checkout.as_ref()?;
        let tracked = checkout.tracked.get_or_init(|| checkout.read_index(disk));
        let name = path.strip_prefix(&checkout.repository.top).ok()?.as_os_str().as_bytes();
        let prefix = [name, b"/"].concat();
        let next = tracked.get(tracked.partition_point(|listed| *listed < prefix));
        let is_listed = tracked.binary_search_by(|listed| listed.as_slice().cmp(name)).is_ok();
        Some(is_listed || next.is_some_and(|listed| listed.starts_with(&prefix)))
    }
}

impl Checkout {
    /// The folder that `core.hooksPath` names.
    pub fn hooks(&self) -> Option<PathBuf> {
        self.config.get("core.hookspath").map(|path| join(&self.repository.top, &path))
    }

    fn read_index(&self, disk: &MergedFs) -> Vec<Vec<u8>> {
        let git_dir = &self.repository.git_dir;
        let mut tracked = Vec::new();
        for name in disk.names(git_dir).unwrap_or_default() {
            if (name == "index" || name.as_bytes().starts_with(b"sharedindex."))
                && let Ok(Node::File(_, Content::Loose(file))) = disk.node(&git_dir.join(name))
                && let Ok(open) = file.root.file(&file.path)
            {
                tracked.extend(index::paths(open, self.config.hash_bytes()));
            }
        }
        tracked.sort_unstable();
        tracked
    }
}

/// The path that a line in one of git's files names, with no look at the disk.
fn join(base: &Path, line: &[u8]) -> PathBuf {
    normalize(&base.join(OsStr::from_bytes(line.trim_ascii())))
}
