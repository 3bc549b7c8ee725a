//! Makes git trees from files, as `git add` would, and merges them. It all happens in a quarantine,
//! so the user's index and working tree are never touched.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use subjail_base::Result;
use subjail_base::error::Context;

use super::BranchError;
use crate::commits::contents::{RawChange, SUBMODULE_MODE, TreeEntry};
use crate::folder::{Folder, make_folders, split};
use crate::git::{Git, fields, nul_ended, trimmed};
use crate::lfs;
use crate::node::{Content, Node};

const ACTION: &str = "put the changed files into git";
/// Signs the commits that exist only to tell `git merge-tree` its base.
const NOBODY: &str = "subjail <> 0 +0000";

pub(super) struct Trees<'a> {
    pub git: &'a Git,
    /// The quarantine's folder.
    pub folder: &'a Path,
    /// Git on the real repository with the user's settings, if that is the host's.
    pub users_git: Option<&'a Git>,
}

/// A path from the top of the repository, and what it is to hold.
pub(super) type File<'a> = (&'a Path, &'a Node);

impl Trees<'_> {
    /// The tree of `start` with `files` put in. `large` gets the ids of the LFS objects that it
    /// needs, which are then kept in the quarantine.
    pub fn with_files(
        &self,
        start: &str,
        files: &[File],
        mut large: Option<&mut BTreeSet<String>>,
    ) -> Result<String> {
        let draft = tempfile::tempdir_in(self.folder).cannot(ACTION)?;
        let (top, index) = (draft.path().join("files"), draft.path().join("index"));
        let work_tree =
            std::fs::create_dir(&top).and_then(|()| Folder::open(&top)).cannot(ACTION)?;
        let git = self.git.clone().with_work_tree(&top).with_variable("GIT_INDEX_FILE", index);
        git.run(&["read-tree", start], "").cannot(ACTION)?;
        check_outside_submodules(&git, files)?;

        let (kept, gone): (Vec<File>, Vec<File>) = files.iter().partition(|it| it.1.is_leaf());
        update_index(&git, "--force-remove", &gone).cannot(ACTION)?;
        // These decide how git stores the others.
        let (rules, others): (Vec<File>, Vec<File>) =
            kept.iter().partition(|(path, _)| path.ends_with(".gitattributes"));
        rules.iter().try_for_each(|(path, node)| put(&work_tree, path, node)).cannot(ACTION)?;
        let filters = git.attribute("filter", &paths(&others)).cannot(ACTION)?;
        for ((path, node), filter) in others.into_iter().zip(filters) {
            let stored = match node {
                Node::File(mode, content) => {
                    Node::File(*mode, self.filtered(path, content, &filter, large.as_deref_mut())?)
                }
                link => link.clone(),
            };
            put(&work_tree, path, &stored).cannot(ACTION)?;
        }
        update_index(&git, "--add", &kept).cannot(ACTION)?;
        git.run(&["write-tree", "--missing-ok"], "").cannot(ACTION)
    }

    /// `tree` with what `base` has in the place of each of the `unwanted` entries that it holds.
    pub fn without(&self, tree: &str, unwanted: &[TreeEntry], base: &str) -> io::Result<String> {
        if unwanted.is_empty() {
            return Ok(tree.into());
        }
        let unwanted: HashSet<_> = unwanted.iter().collect();
        let changes =
            RawChange::parse(&self.git.bytes(&["diff-tree", "-r", "-z", base, tree], b"")?);
        let mut lines = Vec::new();
        for change in changes.iter().filter(|it| unwanted.contains(&it.result())) {
            // A mode of zero removes the path, whatever the id.
            let id = change.old.as_deref().unwrap_or(base);
            lines.extend(format!("{} {id}\t", change.old_mode).bytes());
            lines.extend(nul_ended(&[&change.path]));
        }
        let draft = tempfile::tempdir_in(self.folder)?;
        let git = self.git.clone().with_work_tree(draft.path());
        let git = git.with_variable("GIT_INDEX_FILE", draft.path().join("index"));
        git.run(&["read-tree", tree], "")?;
        git.bytes(&["update-index", "-z", "--index-info"], &lines)?;
        git.run(&["write-tree", "--missing-ok"], "")
    }

    /// What the clean filter `filter` makes of a file. Skipping one could publish what it encrypts.
    fn filtered(
        &self,
        path: &Path,
        content: &Content,
        filter: &str,
        large: Option<&mut BTreeSet<String>>,
    ) -> Result<Content> {
        if ["unspecified", "unset", "set"].contains(&filter) {
            return Ok(content.clone());
        }
        if filter == "lfs" {
            let Some((id, pointer)) = lfs::pointer(content).cannot(ACTION)? else {
                return Ok(content.clone());
            };
            if let Some(large) = large {
                lfs::keep(&id, content, self.folder).cannot(ACTION)?;
                large.insert(id);
            }
            return Ok(pointer);
        }
        // The user's git picks the filter by the user's own attributes, which must name the same.
        let agrees = |git: &&Git| git.attribute("filter", &[path]).is_ok_and(|it| it == [filter]);
        let Some(users_git) = self.users_git.filter(agrees) else {
            let (path, filter) = (path.display().to_string(), filter.into());
            return Err(BranchError::Filter { path, filter }.into());
        };
        let clean = || {
            let input = content.reader()?.collect::<io::Result<Vec<_>>>()?.concat();
            let arguments = ["hash-object", "-w", "--stdin", "--path"].map(OsStr::new);
            let id = users_git.bytes(&[&arguments[..], &[path.as_os_str()]].concat(), &input)?;
            self.git.bytes(&["cat-file", "blob", &trimmed(&id)], b"")
        };
        Ok(Content::Memory(clean().cannot(ACTION)?.into()))
    }

    pub fn of(&self, commit: Option<&str>) -> io::Result<String> {
        match commit {
            Some(commit) => self.git.run(&["rev-parse", &format!("{commit}^{{tree}}")], ""),
            None => self.git.empty_tree(),
        }
    }

    /// Merges three ways, following renames. The inner error lists the paths that conflict.
    pub fn merge(
        &self,
        base: &str,
        ours: &str,
        theirs: &str,
    ) -> io::Result<Result<String, Vec<String>>> {
        if base == ours || ours == theirs {
            return Ok(Ok(theirs.into()));
        }
        if base == theirs {
            return Ok(Ok(ours.into()));
        }
        let commit = |tree, parent| self.commit(tree, parent, [NOBODY; 2], "");
        let base = commit(base, None)?;
        let (ours, theirs) = (commit(ours, Some(&base))?, commit(theirs, Some(&base))?);
        let flags = ["--write-tree", "-z", "--name-only", "--no-messages"];
        let arguments = [&["merge-tree"], &flags[..], &[&ours, &theirs]].concat();
        let (status, output) = self.git.accepting(&[0, 1], &arguments, b"").map_err(|error| {
            io::Error::other(format!("{error} (this step needs git 2.38 or later)"))
        })?;
        let mut fields = fields(&output).map(trimmed);
        let tree = fields.next().unwrap_or_default();
        Ok(if status == 0 { Ok(tree) } else { Err(fields.filter(|it| !it.is_empty()).collect()) })
    }

    /// `people` are the author and the committer, as `git var` prints them.
    pub fn commit(
        &self,
        tree: &str,
        parent: Option<&str>,
        [author, committer]: [&str; 2],
        message: &str,
    ) -> io::Result<String> {
        let parent = parent.map(|id| format!("parent {id}\n")).unwrap_or_default();
        let header = format!("tree {tree}\n{parent}author {author}\ncommitter {committer}\n");
        let text = format!("{header}\n{}\n", message.trim().replace('\0', ""));
        self.git.run(&["hash-object", "-t", "commit", "-w", "--stdin"], &text)
    }
}

fn paths<'a>(files: &[File<'a>]) -> Vec<&'a Path> {
    files.iter().map(|(path, _)| *path).collect()
}

fn update_index(git: &Git, verb: &str, files: &[File]) -> io::Result<()> {
    if !files.is_empty() {
        git.bytes(
            &["update-index", verb, "--replace", "-z", "--stdin"],
            &nul_ended(&paths(files)),
        )?;
    }
    Ok(())
}

/// Git would put such a file in the place of its submodule.
fn check_outside_submodules(git: &Git, files: &[File]) -> Result<()> {
    let listed = git.bytes(&["ls-files", "--stage", "-z"], b"").cannot(ACTION)?;
    for line in fields(&listed).filter(|line| line.starts_with(SUBMODULE_MODE.as_bytes())) {
        let name = line.splitn(2, |&byte| byte == b'\t').last().unwrap_or_default();
        if let Some((path, _)) = files.iter().find(|it| it.0.starts_with(OsStr::from_bytes(name))) {
            return Err(BranchError::Outside { path: path.display().to_string() }.into());
        }
    }
    Ok(())
}

/// Writes a file or a symlink beneath `top`, through no symlink.
fn put(top: &Folder, path: &Path, node: &Node) -> io::Result<()> {
    let (parent, name) = split(path);
    let folder = make_folders(top, parent)?;
    match node {
        Node::File(mode, content) => Node::File(0o600 | mode & 0o100, content.clone()),
        link => link.clone(),
    }
    .create(&folder, name)
    .map(drop)
}
