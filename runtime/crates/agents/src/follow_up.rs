//! What a resumed session's turn takes over from its earlier ones.

use std::path::{Path, PathBuf};

use subjail_base::report::State;
use subjail_base::{Error, Result};
use subjail_launcher::Request;
use subjail_launcher::caller::Caller;
use subjail_policy::PathSet;

use crate::agent::Agent;
use crate::session::Record;

/// A follow-up keeps its session's directory, agent and restrictions, and none of its grants.
pub(crate) fn carry_over(
    caller: &Caller,
    earlier: &Record,
    agent: &mut Agent,
    request: &mut Request,
) -> Result<()> {
    let kind = earlier.agent.kind.unwrap_or_default();
    if agent.kind != Some(kind) {
        return Err(Error::bad_input(
            format!("the session is one of {}, and no other agent can go on with it", kind.title()),
            format!("use `subjail agent resume --with {kind}`, or start anew with `--from RUN`"),
        ));
    }
    let options = &mut request.options;
    let named = options.cd.as_ref().map(|folder| request.cwd.join(folder));
    let is_elsewhere =
        |folder: &PathBuf| caller.resolve(folder).ok().as_ref() != Some(&earlier.workspace);
    if let Some(other) = named.filter(is_elsewhere) {
        return Err(Error::bad_input(
            format!(
                "the session works in `{}`, not `{}`",
                earlier.workspace.display(),
                other.display()
            ),
            "leave the directory out, or start a new session there",
        ));
    }
    options.cd = Some(earlier.workspace.clone());
    let is_shown = |path: &&String| options.read.iter().any(|it| request.cwd.join(it) == **path);
    options.hide.extend(earlier.hide.iter().filter(|path| !is_shown(path)).cloned());
    options.protect.extend(earlier.protect.iter().map(Path::to_owned));
    if options.only.is_empty() {
        options.only.extend(earlier.only.iter().flat_map(PathSet::iter).map(Path::to_owned));
    }
    agent.inherit(earlier.agent.clone());
    Ok(())
}

/// Starts a follow-up on top of its session's unapplied edits. Returns the run that it replaces.
pub(crate) fn continue_edits(
    caller: &Caller,
    earlier: &Record,
    request: &mut Request,
) -> Result<Option<String>> {
    let catalog = caller.catalog()?;
    // The latest turn may have failed to start, and `exec` may have gone on from one.
    let turns = earlier.runs.iter().rev().filter_map(|run| catalog.get(&run.id));
    let mut newest_first = turns.flat_map(|run| catalog.line_from(run).into_iter().rev());
    if let Some(run) = newest_first.find(|run| run.listing.state == State::Pending) {
        request.from.insert(0, run.listing.id.clone());
        request.name.take_if(|name| earlier.has_run(name));
        return Ok(Some(run.listing.id.clone()));
    }
    // A turn that changed only ignored files, such as by installing packages, is not pending.
    let mut runs = earlier.runs.iter().rev().filter_map(|run| catalog.get(&run.id));
    if let Some(run) = runs.find(|run| run.listing.mode.is_writable())
        && run.listing.state == State::Clean
        && catalog.report(run)?.work.ignored > 0
    {
        request.from.insert(0, run.listing.id.clone());
    }
    Ok(None)
}
