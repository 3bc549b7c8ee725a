//! Random things that a user or a child does to a workspace, as shell commands.

use std::path::Path;

use super::oracle::Tree;

const LINES: usize = 24;

const HOST_GIT: [&str; 8] = [
    "git add -A && git commit -m more",
    "git add -A && git commit --amend -m other && git reflog expire --expire=now --all && git gc --prune=now",
    "git stash -u",
    "git stash -u && git stash pop",
    "git add -A; git commit -m more; git rebase upstream || git rebase --abort",
    "git add -A; git commit -m more; git merge upstream || git merge --abort",
    "git add -A; git commit -m more; git switch upstream",
    "git reset --hard && git clean -fd",
];
const CHILD_GIT: [&str; 3] =
    ["git add -A && git commit -m child", "git stash -u && git stash pop", "git status"];

pub struct Operations {
    pub random: fastrand::Rng,
    pub has_git: bool,
    /// How many names and lines were made up so far.
    count: usize,
}

/// Writes a file whose lines all start with `tag`.
pub fn new_file(tag: &str, path: &str) -> String {
    format!("seq -f '{tag} line %03g' {LINES} > {path}")
}

impl Operations {
    pub fn new(seed: u64, has_git: bool) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), has_git, count: 0 }
    }

    pub fn for_host(&mut self, tree: &Tree) -> String {
        match self.random.usize(..10) {
            0..3 if self.has_git => HOST_GIT[self.random.usize(..HOST_GIT.len())].into(),
            3 => format!("subjail run -w --apply -- sh -c \"{}\"", self.on_files(tree)),
            _ => self.on_files(tree),
        }
    }

    pub fn for_child(&mut self, tree: &Tree) -> String {
        match self.random.usize(..10) {
            0 if self.has_git => CHILD_GIT[self.random.usize(..CHILD_GIT.len())].into(),
            _ => self.on_files(tree),
        }
    }

    pub fn on_files(&mut self, tree: &Tree) -> String {
        self.count += 1;
        let (number, line) = (self.count, self.random.usize(1..LINES - 2));
        let mut pick = || self.random.choice(tree).expect("some file is left");
        let ((tag, file), (_, neighbour)) = (pick(), pick());
        let folder = neighbour.path.parent().filter(|it| *it != Path::new(""));
        let is_large = file.is_large();
        let (file, place) = (file.path.display(), folder.unwrap_or(".".as_ref()).display());
        // As long as any other line, so that only the times can tell of the edit.
        let text = format!("{tag} edit {number:03}");
        match self.random.usize(..20) {
            0..6 if is_large => format!("echo {text} | dd of={file} conv=notrunc"),
            6..12 if is_large => format!("echo {text} >> {file}"),
            0..3 => format!("sed -i '{line}s/.*/{text}/' {file}"),
            3..6 => format!("sed '{line}s/.*/{text}/' {file} > /tmp/new; cat /tmp/new > {file}"),
            6 | 7 => format!("sed -i '{line}a {text}' {file}"),
            8 => format!("sed -i {line}d {file}"),
            9 => format!("echo {text} >> {file}"),
            10 => format!("sed -i '12s/.*/{tag} both 012/' {file}"),
            11 => format!("chmod +x {file}"),
            12 => format!("rm {file}"),
            13 | 14 => format!("mv {file} {place}/moved-{number}"),
            15 => format!("mkdir new-{number}; mv {file} new-{number}"),
            16 if folder.is_some() => format!("mv {place} folder-{number}"),
            17 => format!("test -e common || {}", new_file(&format!("n{number:03}"), "common")),
            _ => new_file(&format!("n{number:03}"), &format!("{place}/added-{number}")),
        }
    }
}
