//! Tells when the workspace is on another branch or commit than a run started on.

use std::fmt;

use serde::{Deserialize, Serialize};
use subjail_base::report::Head;
use subjail_changes::head;
use subjail_changes::repository::Repository;
use subjail_changes::view::{LayerStack, MergedFs};

use crate::caller::Caller;
use crate::selection::SelectedRun;

/// A run that started on another branch or commit than it is merged into.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    /// The run's name, or else its id.
    pub run: String,
    pub from: Head,
    pub to: Head,
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { run, from, to } = self;
        write!(f, "{run} started on {from}, and the workspace is now on {to}")
    }
}

pub(super) fn find(caller: &Caller, chosen: &[SelectedRun]) -> Vec<Switch> {
    let switch = |part: &SelectedRun| {
        let staging = &part.header.context.staging;
        let (from, to) = (staging.head.clone()?, present(caller, staging.repository.as_ref()?)?);
        (from != to).then(|| Switch { run: part.run.listing.label().into(), from, to })
    };
    chosen.iter().filter_map(switch).collect()
}

fn present(caller: &Caller, repository: &Repository) -> Option<Head> {
    if caller.viewer().is_none() {
        return head::of_host(repository);
    }
    let git = &repository.common_dir;
    head::read(&MergedFs(vec![LayerStack::live(git, caller.open_folder(git).ok()?)]), repository)
}
