//! Repeats in the orchestrator's repository what a child's commits did to its branches.
//!
//! This runs in the orchestrator's jail, so the user's own branches stay where they are. The child's
//! files and objects have landed by now, and only refs and indexes are left to move.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use subjail_base::report::MovedRef;
use subjail_changes::git::Git;

const INDEX_PATIENCE: Duration = Duration::from_secs(10);
/// For the reflog.
const REASON: &str = "subjail: commits of a jailed agent";

/// Moves the branches. Returns those of `kept`, refs under `refs/subjail`, whose commits no branch
/// has taken. With none kept, it returns the branches that could not move.
pub(super) fn follow(
    repository: &str,
    moved: &[MovedRef],
    kept: &[&String],
) -> io::Result<Vec<String>> {
    let repository = Path::new(repository);
    let open = |folder: &Path| Git::with_objects(folder, &repository.join("objects"));
    let linked = fs::read_dir(repository.join("worktrees")).into_iter().flatten().flatten();
    let worktrees = linked.map(|entry| open(&entry.path())).chain([open(repository)]);
    let worktrees: Vec<_> = worktrees.map(|git| (git.resolve("HEAD"), git)).collect();

    let git = open(repository);
    let (branches, heads): (Vec<_>, Vec<_>) = moved.iter().partition(|it| is_branch(&it.name));
    let (taken, stuck): (Vec<_>, Vec<_>) =
        branches.into_iter().partition(|it| update(&git, it).is_ok());
    let mut reached: HashSet<_> = taken.iter().map(|branch| &branch.to).collect();
    for head in heads.into_iter().filter(|head| stuck.iter().all(|it| it.name != head.to)) {
        let folder = repository.join(&head.name);
        if switch(&open(folder.parent().unwrap_or(repository)), head)? {
            reached.insert(&head.to);
        }
    }
    for (old, worktree) in worktrees {
        update_index(&worktree, old)?;
    }

    let mut left: Vec<_> =
        stuck.iter().filter(|_| kept.is_empty()).map(|it| it.name.clone()).collect();
    for &name in kept {
        match git.resolve(name) {
            Some(id) if !reached.contains(&id) => left.push(name.clone()),
            _ => drop(git.run(&["update-ref", "-d", name], "")?),
        }
    }
    Ok(left)
}

fn is_branch(name: &str) -> bool {
    name.starts_with("refs/heads/")
}

/// Fails, and moves nothing, if the branch has moved in a way that the child's commits do not fit.
fn update(git: &Git, branch: &MovedRef) -> io::Result<String> {
    let (old, new) = match (&branch.from, git.resolve(&branch.name)) {
        (Some(from), Some(now)) if *from != now => {
            let replayed = replay(git, from, &branch.to, &now)?;
            (now, replayed)
        }
        (from, _) => (from.clone().unwrap_or_default(), branch.to.clone()),
    };
    git.run(&["update-ref", "-m", REASON, "--no-deref", "--", &branch.name, &new, &old], "")
}

/// Makes the commits `from..to` again after `onto`, where they would stand had they been made in
/// the orchestrator's own repository. Returns the last.
fn replay(git: &Git, from: &str, to: &str, onto: &str) -> io::Result<String> {
    git.run(&["merge-base", "--is-ancestor", from, onto], "")?;
    let listed = git.run(&["rev-list", "--reverse", "--parents", &format!("{from}..{to}")], "")?;
    let (mut original, mut copy) = (from, onto.to_owned());
    for line in listed.lines() {
        let Some((commit, _)) = line.split_once(' ').filter(|(_, parents)| *parents == original)
        else {
            break;
        };
        let tree = git.run(&["merge-tree", "--write-tree", onto, commit], "")?;
        copy = git.copy_commit(commit, &tree, &[&copy])?;
        original = commit;
    }
    if original == to { Ok(copy) } else { Err(io::Error::other("the history is not one line")) }
}

/// Whether `worktree` was still where the child found it, and so has been switched.
fn switch(worktree: &Git, head: &MovedRef) -> io::Result<bool> {
    let branch = worktree.run(&["symbolic-ref", "--quiet", "HEAD"], "").ok();
    if branch.or_else(|| worktree.resolve("HEAD")) != head.from {
        return Ok(false);
    }
    let verb: &[_] =
        if is_branch(&head.to) { &["symbolic-ref"] } else { &["update-ref", "--no-deref"] };
    worktree.run(&[verb, &["-m", REASON, "--", "HEAD", &head.to]].concat(), "").map(|_| true)
}

/// Stages what `HEAD` has gained since it was at `old`, and leaves other staged paths alone.
fn update_index(worktree: &Git, old: Option<String>) -> io::Result<()> {
    let Some(new) = worktree.resolve("HEAD").filter(|new| old.as_ref() != Some(new)) else {
        return Ok(());
    };
    let old =
        old.map_or_else(|| worktree.run(&["hash-object", "-t", "tree", "--stdin"], ""), Ok)?;
    let changes = worktree.run(&["-c", "core.quotePath", "diff-tree", "-r", &old, &new], "")?;
    let entries: String = changes.lines().filter_map(index_entry).collect();
    // A `git status` of the orchestrator's holds the index for a moment, and git does not wait for it.
    let began = Instant::now();
    while let Err(cause) = worktree.run(&["update-index", "--index-info"], &entries) {
        if began.elapsed() > INDEX_PATIENCE {
            let fix =
                "the branch has moved but its index has not, so run `git reset` before you commit";
            return Err(io::Error::other(format!("{fix}: {cause}")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// `:OLD_MODE MODE OLD_ID ID KIND\tPATH` as `MODE ID\tPATH`, where a mode of zero removes the path.
fn index_entry(change: &str) -> Option<String> {
    let (about, path) = change.split_once('\t')?;
    let [_, mode, _, id, _] = about.split(' ').collect::<Vec<_>>()[..] else { return None };
    Some(format!("{mode} {id}\t{path}\n"))
}
