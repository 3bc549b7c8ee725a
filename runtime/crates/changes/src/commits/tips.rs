//! The places where a repository can hold work: branches, stashes, tags and a detached `HEAD`.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use subjail_base::MovedRef;

use crate::git::Git;
use crate::view::MergedFs;

const BRANCHES: &str = "+branches/";

#[derive(Clone, Serialize, Deserialize)]
pub struct Tip {
    /// What follows the run's label in the name of its ref.
    pub suffix: String,
    pub id: String,
}

impl Tip {
    /// Gives a branch the run's own ref, `refs/subjail/RUN`, for when `HEAD` has no new commit.
    pub(super) fn take_plain_name(&mut self) {
        if self.suffix.starts_with(BRANCHES) {
            self.suffix.clear();
        }
    }
}

/// Lines for `rev-list --stdin` that leave out every commit which the repository holds.
pub(super) fn exclusions(git: &Git) -> io::Result<String> {
    let all = [head(git), refs(git, "", &[])?, stashes(git), only_commits(git, abandoned(git))?];
    Ok(lines("^", &all.concat()))
}

/// `HEAD`, branches and stashes, then each tag and abandoned commit that none of those reaches.
pub(super) fn worth_keeping(git: &Git) -> io::Result<Vec<Tip>> {
    let branches = refs(git, BRANCHES, &["refs/heads", "refs/subjail"])?;
    let mut tips = [head(git), branches, stashes(git)].concat();
    let strays = [refs(git, "+tags/", &["refs/tags"])?, abandoned(git)].concat();
    let strays = only_commits(git, strays)?;
    if !strays.is_empty() {
        // What a fetch brought is not the child's work.
        let range = lines("", &strays) + &lines("^", &tips);
        let unreached = git.run(&["rev-list", "--stdin", "--not", "--remotes"], &range)?;
        let unreached: HashSet<_> = unreached.lines().collect();
        tips.extend(strays.into_iter().filter(|tip| unreached.contains(&*tip.id)));
    }
    Ok(tips)
}

pub(super) fn moved_branches(before: &Git, after: &Git) -> io::Result<Vec<MovedRef>> {
    let branches = |git| refs(git, "refs/heads/", &["refs/heads"]);
    let mut old: HashMap<_, _> =
        branches(before)?.into_iter().map(|it| (it.suffix, it.id)).collect();
    let all = branches(after)?.into_iter().map(|Tip { suffix: name, id }| MovedRef {
        from: old.remove(&name),
        name,
        to: id,
    });
    Ok(all.filter(|it| it.from.as_ref() != Some(&it.to)).collect())
}

/// The worktrees of `repository` that were switched to another branch or commit.
pub(super) fn moved_heads(
    before: &MergedFs,
    after: &MergedFs,
    repository: &Path,
) -> io::Result<Vec<MovedRef>> {
    const MAX_HEAD_BYTES: usize = 4096;
    let linked = before.names(&repository.join("worktrees"))?.into_iter();
    let linked = linked.filter_map(|name| Some(format!("worktrees/{}/HEAD", name.to_str()?)));
    let moved = |name: String| {
        let [from, to] = [before, after].map(|disk| {
            let text = String::from_utf8(disk.read(&repository.join(&name))).ok();
            let text = text.filter(|text| (1..=MAX_HEAD_BYTES).contains(&text.len()))?;
            Some(text.trim_start_matches("ref:").trim().to_owned())
        });
        (from != to).then_some(MovedRef { name, from, to: to? })
    };
    Ok(linked.chain(["HEAD".into()]).filter_map(moved).collect())
}

pub(super) fn lines(prefix: &str, tips: &[Tip]) -> String {
    tips.iter().map(|tip| format!("{prefix}{}\n", tip.id)).collect()
}

fn head(git: &Git) -> Vec<Tip> {
    git.resolve("HEAD").map(|id| Tip { suffix: String::new(), id }).into_iter().collect()
}

fn refs(git: &Git, kind: &str, prefixes: &[&str]) -> io::Result<Vec<Tip>> {
    let list = ["for-each-ref", "--format=%(objectname) %(refname:lstrip=2)"];
    let listed = git.run(&[&list, prefixes].concat(), "")?;
    let refs = listed.lines().filter_map(|line| line.split_once(' '));
    Ok(refs.map(|(id, name)| Tip { suffix: format!("{kind}{name}"), id: id.into() }).collect())
}

fn stashes(git: &Git) -> Vec<Tip> {
    numbered("+stash", reflog(git, "refs/stash", "%H").lines())
}

/// Where a detached `HEAD` stood each time that a checkout left it.
fn abandoned(git: &Git) -> Vec<Tip> {
    let log = reflog(git, "HEAD", "%gs");
    let left = log.lines().filter_map(|it| it.strip_prefix("checkout: moving from "));
    let is_id = |it: &&str| it.len() >= 40 && it.bytes().all(|byte| byte.is_ascii_hexdigit());
    numbered("+detached", left.filter_map(|it| it.split(' ').next()).filter(is_id))
}

/// Newest first. It is empty if there is no such ref.
fn reflog(git: &Git, name: &str, format: &str) -> String {
    git.run(&["log", "--walk-reflogs", &format!("--format={format}"), name, "--"], "")
        .unwrap_or_default()
}

fn numbered<'a>(kind: &str, ids: impl Iterator<Item = &'a str>) -> Vec<Tip> {
    let suffix = |index| if index == 0 { kind.to_owned() } else { format!("{kind}-{index}") };
    ids.enumerate().map(|(index, id)| Tip { suffix: suffix(index), id: id.into() }).collect()
}

/// Follows each tag to its commit, and drops the tips that lead to none.
fn only_commits(git: &Git, tips: Vec<Tip>) -> io::Result<Vec<Tip>> {
    if tips.is_empty() {
        return Ok(tips);
    }
    let wanted: String = tips.iter().map(|tip| format!("{}^{{commit}}\n", tip.id)).collect();
    let found = git.run(&["cat-file", "--batch-check=%(objectname)"], &wanted)?;
    let pairs = tips.into_iter().zip(found.lines()).filter(|(_, id)| !id.ends_with(" missing"));
    Ok(pairs.map(|(tip, id)| Tip { id: id.into(), ..tip }).collect())
}
