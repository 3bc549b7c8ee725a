//! Builds a branch from runs: each child's commits, and a commit for what it left uncommitted.
//!
//! A run starts from the user's files, uncommitted edits included, and a child's `git commit -a`
//! takes those in. So each tree is merged three ways: from the files that the run started with to
//! the base commit on one side, and to that tree on the other. Only the child's own work is left.

mod error;
mod setup;
mod trees;

pub use error::BranchError;
pub use setup::Target;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use subjail_base::Result;
use subjail_base::error::Context;

use super::quarantine::Quarantine;
use super::{Commits, Tip};
use crate::entry::Entry;
use crate::git::{Git, fields};
use crate::node::Node;
use setup::Setup;
use trees::{File, Trees};

const ACTION: &str = "make the branch";
const BRANCHES: &str = "refs/heads/";

/// One run's part of a branch.
pub struct Part<'a> {
    pub label: &'a str,
    /// The run's folder.
    pub folder: &'a Path,
    /// The commit that the run started on. `None` before a repository's first commit.
    pub base: Option<String>,
    /// The child's commits, if they are to be kept.
    pub commits: Option<&'a Commits>,
    pub entries: &'a [Entry],
    /// The other files that those commits touch.
    pub committed: &'a [Entry],
    /// For the commit of what the child left uncommitted.
    pub message: String,
}

/// A branch that is ready to be delivered like a run's commits.
pub struct Branch {
    quarantine: Quarantine,
    pub commits: Commits,
    /// The id of its files, which is the same each time that it is built.
    pub tree: String,
}

/// A [`Part`] without the user's uncommitted edits.
struct Separated {
    /// The child's last commit, or else the base.
    head: Option<String>,
    /// The files as the run left them.
    tree: String,
}

struct Builder<'a> {
    git: &'a Git,
    trees: Trees<'a>,
    top: &'a Path,
    /// The ids of the LFS objects that the branch needs.
    large: BTreeSet<String>,
}

impl Branch {
    /// With `message`, what all the children left uncommitted makes one commit.
    pub fn build(
        name: &str,
        target: &Target,
        mut parts: Vec<Part>,
        message: Option<&str>,
    ) -> Result<Self> {
        let first = parts.first().ok_or(BranchError::Empty)?;
        let setup = Setup::new(first.folder, target).cannot(ACTION)?;
        let (git, folder) = (&setup.git, setup.quarantine.path());
        check_name(git, name)?;
        for part in &mut parts {
            let resolve = |base: &String| {
                git.run(&["rev-parse", "--verify", &format!("{base}^{{commit}}")], "")
            };
            let action = || format!("find the commit that `{}` started on", part.label);
            part.base = part.base.as_ref().map(resolve).transpose().cannot_with(action)?;
        }
        let parts = &parts[..];
        let trees = Trees { git, folder, users_git: setup.users_git.as_ref() };
        let mut builder =
            Builder { git, trees, top: &target.repository.top, large: BTreeSet::new() };
        let mut separated = Vec::new();
        for part in parts {
            if let Some(commits) = part.commits {
                setup.add_objects(commits, part.folder).cannot(ACTION)?;
                builder.large.extend(commits.lfs.iter().cloned());
            }
            separated.push(builder.separate(part)?);
        }

        let start = builder.newest_base(parts);
        let mut tip = start.clone();
        for (part, own) in parts.iter().zip(&separated) {
            tip = builder.add_commits(tip, part, own)?;
        }
        let mut tree = builder.tree(&tip)?;
        for (index, (part, own)) in parts.iter().zip(&separated).enumerate() {
            tree = builder.pick(part, &builder.tree(&own.head)?, &tree, &own.tree)?;
            let is_due = message.is_none() || index + 1 == parts.len();
            if is_due && tree != builder.tree(&tip)? {
                let [author, committer] = &setup.people().ok_or(BranchError::NoIdentity)?;
                let message = message.unwrap_or(&part.message);
                let made =
                    builder.trees.commit(&tree, tip.as_deref(), [author, committer], message);
                tip = Some(made.cannot(ACTION)?);
            }
        }
        let tip = tip.filter(|tip| start.as_ref() != Some(tip)).ok_or(BranchError::Empty)?;

        let range = format!("{tip}\n{}", parts.iter().map(known_commits).collect::<String>());
        let is_partial =
            super::is_partial(target.disk, &setup.quarantine.repository).cannot(ACTION)?;
        let commits = Commits {
            repository: setup.quarantine.repository.clone(),
            pack: setup.quarantine.pack(git, &range, is_partial).cannot(ACTION)?,
            count: git.run(&["rev-list", "--stdin"], &range).cannot(ACTION)?.lines().count(),
            tips: vec![Tip { suffix: String::new(), id: tip }],
            branch: Some(format!("{BRANCHES}{name}")),
            files: parts.iter().flat_map(|it| it.commits).flat_map(|it| it.files.clone()).collect(),
            lfs: builder.large.into_iter().collect(),
            is_partial,
            ..Commits::default()
        };
        Ok(Self { quarantine: setup.quarantine, commits, tree })
    }

    /// The folder that keeps its objects.
    pub fn folder(&self) -> &Path {
        self.quarantine.path()
    }

    /// Refuses to take back the ref `reference`, made at `id`, if it is a branch that is in use.
    pub fn check_unused(repository: &Path, reference: &str, id: &str) -> Result<()> {
        let Some(name) = reference.strip_prefix(BRANCHES) else { return Ok(()) };
        let format = "--format=%(refname) %(objectname) %(worktreepath)";
        let listed = Git::new(repository).run(&["for-each-ref", format, reference], "");
        let listed = listed.cannot("look at the branch")?;
        match listed.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [found, ..] if found != reference => Ok(()),
            [_, now, ..] if now != id => Err(BranchError::Moved(name.into()).into()),
            [_, _, _] => Err(BranchError::CheckedOut(name.into()).into()),
            _ => Ok(()),
        }
    }
}

impl Builder<'_> {
    fn tree(&self, commit: &Option<String>) -> Result<String> {
        self.trees.of(commit.as_deref()).cannot(ACTION)
    }

    fn separate(&mut self, part: &Part) -> Result<Separated> {
        let head = part.commits.and_then(Commits::head).map(str::to_owned);
        let (base, last) =
            (self.tree(&part.base)?, self.tree(&head.clone().or(part.base.clone()))?);
        let uncommitted = part.commits.map_or(&[][..], |it| &it.uncommitted);
        let unstaged = |tree: &str| self.trees.without(tree, uncommitted, &base).cannot(ACTION);
        let last = unstaged(&last)?;
        let committed = if head.is_some() { part.committed } else { &[] };
        let mut found = self.files(part.entries, |it| &it.before)?;
        found.extend(self.files(committed, |it| &it.before)?);
        let started = self.trees.with_files(&base, &found, None)?;

        // A file that the child took out of git, and left on the disk, stays out.
        let listed = self.git.bytes(&["ls-tree", "-r", "-z", "--name-only", &last], b"");
        let listed = listed.cannot(ACTION)?;
        let tracked: HashSet<_> = fields(&listed).collect();
        let mut left = self.files(committed, |it| &it.after)?;
        left.retain(|(path, _)| tracked.contains(path.as_os_str().as_bytes()));
        left.extend(self.files(part.entries, |it| &it.after)?);
        let ended = self.trees.with_files(&last, &left, Some(&mut self.large))?;

        let without_edits = |tree: &str| -> Result<String> {
            let merged = self.trees.merge(&started, &base, tree).cannot(ACTION)?;
            Ok(merged.map_err(|paths| BranchError::Entangled { run: part.label.into(), paths })?)
        };
        let head = match head {
            Some(head) if started != base || !uncommitted.is_empty() => {
                self.rewrite(part, &head, &|tree| without_edits(&unstaged(tree)?))?
            }
            head => head.or(part.base.clone()),
        };
        Ok(Separated { head, tree: without_edits(&ended)? })
    }

    /// One side of those `entries` that git can hold: files and symlinks.
    fn files<'e>(&self, entries: &'e [Entry], side: fn(&Entry) -> &Node) -> Result<Vec<File<'e>>> {
        let file = |entry: &'e Entry| {
            let is_plain = |path: &&Path| path.iter().all(|it| !it.eq_ignore_ascii_case(".git"));
            let path = entry.path.strip_prefix(self.top).ok().filter(is_plain);
            let outside = || BranchError::Outside { path: entry.path.display().to_string() };
            Ok((path.ok_or_else(outside)?, side(entry)))
        };
        // What a commit holds need not be on the disk at either end of the run.
        let is_folder = |it: &Entry| {
            (it.before.is_folder() || it.after.is_folder())
                && !it.before.is_leaf()
                && !it.after.is_leaf()
        };
        entries.iter().filter(|it| !is_folder(it)).map(file).collect()
    }

    /// Makes the child's commits again, each with the tree that `change` gives. One that is left
    /// with nothing of its own is dropped. Returns the new `head`.
    fn rewrite(
        &self,
        part: &Part,
        head: &str,
        change: &dyn Fn(&str) -> Result<String>,
    ) -> Result<Option<String>> {
        let mut copies = HashMap::<String, Option<String>>::new();
        for line in self.list(part, head, &["--topo-order", "--parents"]).cannot(ACTION)?.lines() {
            let mut ids = line.split(' ');
            let (id, parents) = (ids.next().unwrap_or_default(), ids.collect::<Vec<_>>());
            let copy_of = |&id: &&str| copies.get(id).cloned().unwrap_or(Some(id.into()));
            let new_parents: Vec<_> = parents.iter().filter_map(copy_of).collect();
            let old_tree = self.tree(&Some(id.into()))?;
            let (tree, parent) = (change(&old_tree)?, new_parents.first().cloned());
            let copy = if tree == old_tree && new_parents == parents {
                Some(id.into())
            } else if parents.len() < 2 && tree == self.tree(&parent)? {
                parent
            } else {
                let parents: Vec<_> = new_parents.iter().map(String::as_str).collect();
                Some(self.git.copy_commit(id, &tree, &parents).cannot(ACTION)?)
            };
            copies.insert(id.into(), copy);
        }
        Ok(copies.remove(head).unwrap_or(Some(head.into())))
    }

    /// The child's commits up to `head`, oldest first, a line each.
    fn list(&self, part: &Part, head: &str, flags: &[&str]) -> io::Result<String> {
        let arguments = [&["rev-list", "--reverse", "--stdin"], flags].concat();
        self.git.run(&arguments, &format!("{head}\n{}", known_commits(part)))
    }

    /// The first run's base, or that of a later one which started further along the same history.
    fn newest_base(&self, parts: &[Part]) -> Option<String> {
        let is_behind = |old: &str, new: &str| {
            old != new && self.git.run(&["merge-base", "--is-ancestor", old, new], "").is_ok()
        };
        let bases = parts.iter().filter_map(|part| part.base.as_deref());
        bases.reduce(|old, new| if is_behind(old, new) { new } else { old }).map(str::to_owned)
    }

    /// Puts a child's commits after `tip`: as they are if it started there, or else one by one.
    fn add_commits(
        &self,
        tip: Option<String>,
        part: &Part,
        own: &Separated,
    ) -> Result<Option<String>> {
        if tip == part.base {
            return Ok(own.head.clone());
        }
        let Some(head) = &own.head else { return Ok(tip) };
        let (mut tip, mut previous) = (tip, self.tree(&part.base)?);
        for id in self.list(part, head, &["--first-parent"]).cannot(ACTION)?.lines() {
            let next = self.tree(&Some(id.into()))?;
            let tree = self.pick(part, &previous, &self.tree(&tip)?, &next)?;
            tip = Some(self.git.copy_commit(id, &tree, tip.as_deref().as_slice()).cannot(ACTION)?);
            previous = next;
        }
        Ok(tip)
    }

    /// The tree `onto` with the step of `part` that leads from the tree `from` to the tree `to`.
    fn pick(&self, part: &Part, from: &str, onto: &str, to: &str) -> Result<String> {
        let merged = self.trees.merge(from, onto, to).cannot(ACTION)?;
        Ok(merged.map_err(|paths| BranchError::Conflict { run: part.label.into(), paths })?)
    }
}

/// Lines for `rev-list --stdin` that leave out the commits which the repository had before the run.
fn known_commits(part: &Part) -> String {
    let boundary = part.commits.into_iter().flat_map(|commits| &commits.boundary);
    boundary.chain(&part.base).map(|id| format!("^{id}\n")).collect()
}

fn check_name(git: &Git, name: &str) -> Result<()> {
    let reference = format!("{BRANCHES}{name}");
    let is_valid = git.run(&["check-ref-format", &reference], "").is_ok();
    if !is_valid || name.starts_with('-') || ["HEAD", "@"].contains(&name) {
        return Err(BranchError::BadName(name.into()).into());
    }
    // Git keeps `a` and `a/b` as a file and a folder of one name, so it cannot have both.
    let listed = git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", BRANCHES], "");
    let is_in_the_way =
        |it: &&str| Path::new(it).starts_with(name) || Path::new(name).starts_with(it);
    match listed.cannot(ACTION)?.lines().find(is_in_the_way) {
        Some(other) => Err(BranchError::Exists(other.into()).into()),
        None => Ok(()),
    }
}
