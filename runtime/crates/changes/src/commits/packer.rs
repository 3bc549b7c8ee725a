//! Takes what a run did in one repository out of its scratch.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use subjail_base::{GitItem, GitItemKind, MovedRef};
use subjail_policy::PathSet;

use super::contents::{self, CommitFile, MAX_LINE_CHARS, RawChange, SUBMODULE_MODE};
use super::quarantine::Quarantine;
use super::{Commits, PACK_EXTENSIONS, dropped, tips};
use crate::entry::Entry;
use crate::git::Git;
use crate::lfs;
use crate::node::Node;
use crate::patch::object_id;
use crate::view::MergedFs;

/// How many commits are listed, and how many more of those that hold what no final file does.
const MAX_LISTED_COMMITS: usize = 50;
const MAX_LISTED_FILES: usize = 100;

/// The files of a run, at the moments that are compared.
pub(super) struct Views {
    pub before: MergedFs,
    pub after: MergedFs,
    /// Only what the run wrote.
    pub fresh: MergedFs,
    /// Every layer but the host's own folder, whose objects are borrowed and not copied.
    pub above_host: MergedFs,
}

pub(super) struct Packer<'a> {
    pub views: &'a Views,
    /// The git folder that holds the objects and the refs.
    pub common: &'a Path,
    /// The git folder that holds this worktree's `HEAD` and index.
    pub own: &'a Path,
    /// The top of the working tree.
    pub top: &'a Path,
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
    /// The changed paths that ignore rules match.
    pub ignored: &'a PathSet,
    /// The repository is also the host's, and not only an enclosing jail's.
    pub is_on_host: bool,
    /// The run's folder, which gets the pack.
    pub folder: &'a Path,
}

#[derive(Default)]
pub(super) struct Found {
    pub commits: Option<Commits>,
    /// The branches and `HEAD`s that moved, if there are no new commits.
    pub moved: Vec<MovedRef>,
    pub dropped: Vec<GitItem>,
    /// Each file that the commits touch, as the run found it and as it left it.
    pub touched: Vec<Entry>,
}

/// A commit that the repository did not have.
struct NewCommit<'a> {
    id: &'a str,
    parents: Vec<&'a str>,
    subject: &'a str,
}

impl Packer<'_> {
    /// Adds to `found` as it goes, so a failure loses only what comes after it.
    pub fn take(&self, found: &mut Found) -> io::Result<()> {
        let Views { before, after, fresh, above_host } = self.views;
        let was_written = |path: PathBuf| fresh.node(&path).is_ok_and(|it| it.exists());
        let shared = ["refs", "packed-refs", "reftable"].map(|name| self.common.join(name));
        let own = ["HEAD", "reftable"].map(|name| self.own.join(name));
        let has_refs = shared.into_iter().chain(own).any(was_written);
        // `git status` writes the index too, but only staging also writes objects.
        let has_staged =
            was_written(self.own.join("index")) && was_written(self.common.join("objects"));

        self.name(found, GitItemKind::File, dropped::files(before, fresh, self.common));
        let config = self.common.join("config");
        if was_written(config.clone()) {
            let git = Git::new("/dev/null".as_ref());
            let keys = dropped::settings(&git, &before.read(&config), &after.read(&config));
            self.name(found, GitItemKind::Setting, keys);
        }
        if !has_refs && !has_staged {
            return Ok(());
        }
        let quarantine = Quarantine::new(self.folder, before, self.common)?;
        quarantine.gather_objects(above_host, self.is_on_host)?;
        let old = quarantine.git("before", before, self.own)?;
        let old = quarantine.with_index(old, "before", before, self.own)?;
        let new = quarantine.git("after", after, self.own)?;
        if has_refs {
            self.take_commits(&quarantine, &old, &new, found)?;
            self.name(found, GitItemKind::Ref, dropped::refs(&old, &new));
        }
        if has_staged {
            let new = quarantine.with_index(new, "after", after, self.own)?;
            let paths = dropped::only_staged(&old, &new, &|path| self.final_file(path));
            self.name(found, GitItemKind::Staged, paths);
        }
        Ok(())
    }

    fn name(&self, found: &mut Found, kind: GitItemKind, names: io::Result<Vec<String>>) {
        let names = names.unwrap_or_else(|error| vec![format!("(unreadable: {error})")]);
        found.dropped.extend(names.into_iter().take(MAX_LISTED_FILES).map(|name| GitItem {
            repository: self.common.to_string_lossy().into(),
            kind,
            name: name.chars().take(MAX_LINE_CHARS).collect(),
        }));
    }

    /// A hidden file counts as absent, or the review would tell a jail which lines it has.
    pub fn file(&self, view: &MergedFs, relative: &Path) -> Node {
        let path = self.top.join(relative);
        let is_inside = relative.iter().all(|name| name != ".." && name != "/");
        let is_visible = is_inside && !(self.is_hidden)(&path);
        // A commit can name a path that no file system takes.
        is_visible.then(|| view.node(&path).ok()).flatten().unwrap_or_default()
    }

    /// As the patch shows it and an apply leaves it, so without a change that is ignored.
    fn final_file(&self, relative: &Path) -> Node {
        let is_ignored = self.ignored.covers(&self.top.join(relative));
        self.file(if is_ignored { &self.views.before } else { &self.views.after }, relative)
    }

    fn take_commits(
        &self,
        quarantine: &Quarantine,
        old: &Git,
        new: &Git,
        found: &mut Found,
    ) -> io::Result<()> {
        let mut tips = tips::worth_keeping(new)?;
        let range = tips::lines("", &tips) + &tips::exclusions(old)?;
        let log = new.run(&["rev-list", "--format=%P%x09%s", "--stdin"], &range)?;
        let commits = NewCommit::parse(&log);
        let ids: HashSet<_> = commits.iter().map(|commit| commit.id).collect();
        let mut unnamed = ids.clone();
        tips.retain(|tip| unnamed.remove(&*tip.id));
        let mut moved = tips::moved_branches(old, new)?;
        moved.extend(tips::moved_heads(&self.views.before, &self.views.after, self.common)?);
        let Some(first) = tips.first_mut() else {
            found.moved = moved;
            return Ok(());
        };
        let is_aside = !first.suffix.is_empty();
        first.take_plain_name();

        let is_partial = super::is_partial(&self.views.before, self.common)?;
        let pack = quarantine.pack(new, &range, is_partial)?;
        let changes = NewCommit::changes(new, &commits)?;
        let (log, files) = self.review(new, &commits, &changes, &mut found.touched)?;
        let uncommitted = self.uncommitted(old, &changes)?;
        for name in PACK_EXTENSIONS.map(|extension| format!("{pack}.{extension}")) {
            fs::File::open(quarantine.path().join(&name))?.sync_all()?;
            fs::rename(quarantine.path().join(&name), self.folder.join(name))?;
        }
        let parents = commits.iter().flat_map(|commit| &commit.parents);
        let boundary: BTreeSet<_> = parents.filter(|id| !ids.contains(*id)).collect();
        found.commits = Some(Commits {
            repository: self.common.into(),
            boundary: boundary.into_iter().map(|&id| id.into()).collect(),
            lfs: lfs::keep_all(&self.views.fresh, self.common, self.folder)?,
            count: commits.len(),
            pack,
            tips,
            is_aside,
            is_partial,
            log,
            files,
            moved,
            uncommitted,
            branch: None,
        });
        Ok(())
    }

    /// Whether the file had the content that `change` gives it when the run started.
    pub fn found_as_committed(&self, change: &RawChange) -> io::Result<bool> {
        let Some(new) = change.new.as_ref().filter(|&new| change.old.as_ref() != Some(new)) else {
            return Ok(false);
        };
        let found = self.file(&self.views.before, &change.path).content();
        Ok(object_id(found.as_ref(), new.len() == 64)? == *new)
    }

    /// The line of each commit that is listed, and its files.
    fn review(
        &self,
        git: &Git,
        commits: &[NewCommit],
        changes: &[RawChange],
        touched: &mut Vec<Entry>,
    ) -> io::Result<(Vec<String>, Vec<Vec<CommitFile>>)> {
        let Views { before, after, .. } = self.views;
        let missing = contents::missing_from_files(git, changes, &|it| self.final_file(it))?;

        let plain = changes.iter().filter(|change| change.mode != SUBMODULE_MODE);
        for path in plain.map(|change| &change.path).collect::<BTreeSet<_>>() {
            let [before, after] = [before, after].map(|view| self.file(view, path));
            touched.push(Entry::new(self.top.join(path), before, after));
        }
        let mut commits_of = HashMap::<_, usize>::new();
        changes.iter().for_each(|change| *commits_of.entry(&change.path).or_default() += 1);
        let mut by_commit = HashMap::<_, Vec<_>>::new();
        for (change, only_here) in changes.iter().zip(missing) {
            // A later commit could also bring a file back to what it was.
            let is_earlier_edit = only_here.is_none()
                && commits_of[&change.path] == 1
                && self.found_as_committed(change)?;
            let file = change.describe(only_here, is_earlier_edit);
            by_commit.entry(&*change.commit).or_default().push(file);
        }
        let (mut log, mut listed) = (Vec::new(), Vec::new());
        for (index, NewCommit { id, subject, .. }) in commits.iter().enumerate() {
            let mut files = by_commit.remove(id).unwrap_or_default();
            let stands_out = files.iter().any(|file| file.only_here.is_some());
            if index >= MAX_LISTED_COMMITS && !(stands_out && log.len() < 2 * MAX_LISTED_COMMITS) {
                continue;
            }
            let mut line: String = format!("{id} {subject}").chars().take(MAX_LINE_CHARS).collect();
            if files.len() > MAX_LISTED_FILES {
                line += &format!(" ({MAX_LISTED_FILES} of its {} files)", files.len());
                files.sort_by_key(|file| file.only_here.is_none());
                files.truncate(MAX_LISTED_FILES);
            }
            log.push(line);
            listed.push(files);
        }
        Ok((log, listed))
    }
}

impl<'a> NewCommit<'a> {
    /// What each of `commits` changes in its first parent.
    fn changes(git: &Git, commits: &[Self]) -> io::Result<Vec<RawChange>> {
        let with_first_parent = |it: &Self| match it.parents.first() {
            Some(parent) => format!("{} {parent}\n", it.id),
            None => format!("{}\n", it.id),
        };
        let input: String = commits.iter().map(with_first_parent).collect();
        let output =
            git.bytes(&["diff-tree", "--stdin", "-r", "-z", "--root"], input.as_bytes())?;
        Ok(RawChange::parse(&output))
    }

    /// Reads pairs of lines: `commit ID`, and the parents and the subject with a tab between them.
    fn parse(log: &'a str) -> Vec<Self> {
        let lines: Vec<_> = log.split('\n').collect();
        let parse = |pair: &[&'a str]| {
            let about = pair.get(1).copied().unwrap_or_default();
            let (parents, subject) = about.split_once('\t').unwrap_or((about, ""));
            let id = pair.first()?.strip_prefix("commit ")?;
            Some(Self { id, parents: parents.split_whitespace().collect(), subject })
        };
        lines.chunks(2).filter_map(parse).collect()
    }
}
