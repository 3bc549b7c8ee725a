//! Brings a child's work into its orchestrator's jail, as if the agent had run there.

use std::fs::File;
use std::io::sink;

use subjail_base::error::Context;
use subjail_base::report::{Moves, NewCommits};
use subjail_base::{Report, Result};
use subjail_launcher::review::Apply;
use subjail_launcher::{Launcher, own_folder};

use super::branches;

/// Everything lands, and the user reviews it with the orchestrator's diff. Returns a note for each
/// repository whose branches could not follow the child's commits.
pub fn land(launcher: &Launcher, child: &Report) -> Result<Vec<String>> {
    let (work, mut notes) = (&child.work, Vec::new());
    let has_files = work.has_changes() || work.ignored > 0;
    if !has_files && work.left_out.moves.is_empty() {
        return Ok(notes);
    }
    // Children that end together take turns, so that no branch moves under another's landing.
    let turn = File::open(own_folder::TOP).and_then(|folder| folder.lock().map(|()| folder));
    let _turn = turn.cannot("wait for the other children's changes")?;
    if has_files {
        let runs = vec![child.id.clone()];
        let apply = Apply { runs, ignored: true, allow_sensitive: true, ..Apply::default() };
        let applied = launcher.apply(&apply, &mut sink())?.applied()?;
        notes.extend(applied.commits.iter().filter_map(follow));
    }
    notes.extend(work.left_out.moves.iter().filter_map(repeat));
    Ok(notes)
}

fn repeat(moves: &Moves) -> Option<String> {
    let cause = match branches::follow(&moves.repository, &moves.moved, &[]) {
        Ok(stuck) if stuck.is_empty() => return None,
        Ok(stuck) => format!("`{}` changed meanwhile", stuck.join("`, `")),
        Err(error) => error.to_string(),
    };
    Some(format!("subjail: a branch that the agent moved has not followed: {cause}"))
}

/// The edits have landed, so a branch that cannot follow is no reason to fail.
fn follow(commits: &NewCommits) -> Option<String> {
    let kept: Vec<_> = [&commits.reference].into_iter().chain(&commits.others).collect();
    let (references, cause) = match branches::follow(&commits.repository, &commits.moved, &kept) {
        Ok(left) if left.is_empty() => return None,
        Ok(left) => (left.join("`, `"), "they no longer fit their branch, or are on none".into()),
        Err(error) => (commits.reference.clone(), error.to_string()),
    };
    Some(format!("subjail: the agent's commits are kept at `{references}`: {cause}"))
}
