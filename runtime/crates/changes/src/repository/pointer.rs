//! A `.git` that is a file or a symlink, and so may name any folder.
//!
//! The jail gets that folder, and the name may have come in an archive. So the folder must itself
//! show that it belongs to this working tree.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Config, Repository, index, open, read, resolve};

/// How many of the index's entries are compared with the working tree.
const MAX_COMPARED: usize = 1000;

/// The repository that `top/.git` leads to, if it is the one of `top`.
pub(super) fn follow(top: &Path) -> Option<Repository> {
    let pointer = top.join(".git");
    let git_dir = match pointer.is_dir() {
        true => pointer.canonicalize().ok()?,
        false => resolve(top, read(&pointer).strip_prefix(b"gitdir:")?)?,
    };
    let common_dir = resolve(&git_dir, &read(&git_dir.join("commondir")))?;
    let belongs = if common_dir == git_dir {
        let config = Config::parse(&read(&git_dir.join("config")));
        let worktree = config.get("core.worktree").and_then(|path| resolve(&git_dir, &path));
        git_dir.starts_with(top)
            || worktree.is_some_and(|worktree| worktree == top)
            || index_describes(top, &git_dir, &config)
            || is_new(&git_dir)
    } else {
        git_dir.parent()? == common_dir.join("worktrees")
            && resolve(&git_dir, &read(&git_dir.join("gitdir")))? == pointer
    };
    let top = top.to_owned();
    (belongs && git_dir.join("HEAD").exists()).then_some(Repository { top, git_dir, common_dir })
}

/// `git init --separate-git-dir` records no way back. But the index has the inode and time of each
/// file, which no other tree shares and no archive can set.
fn index_describes(top: &Path, git_dir: &Path, config: &Config) -> bool {
    let is_the_file = |entry: index::Entry| {
        let file = top.join(OsStr::from_bytes(&entry.path));
        // The index keeps only the low half of each number.
        let is_same = |it: fs::Metadata| {
            (it.ino() as u32, it.mtime() as u32) == (entry.inode, entry.modified)
        };
        let is_in_tree = |folder: &Path| folder.canonicalize().is_ok_and(|real| real == folder);
        file.symlink_metadata().is_ok_and(is_same) && file.parent().is_some_and(is_in_tree)
    };
    open(&git_dir.join("index")).is_some_and(|file| {
        index::entries(file, config.hash_bytes()).take(MAX_COMPARED).any(is_the_file)
    })
}

/// Whether the git folder has no object yet, and so nothing to give away.
fn is_new(git_dir: &Path) -> bool {
    let is_empty =
        |folder: fs::DirEntry| folder.path().read_dir().is_ok_and(|mut it| it.next().is_none());
    let folders = git_dir.join("objects").read_dir();
    !git_dir.ends_with(".git") && folders.is_ok_and(|folders| folders.flatten().all(is_empty))
}
