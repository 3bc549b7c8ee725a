//! Prints, checks, applies and takes back the changes of stored runs. Each also works inside a
//! jail, on its descendants.

mod apply;
mod apply_plan;
mod branch;
mod check_policy;
mod checks;
mod delivery;
mod diff;
mod held_back;
mod keep_going;
mod print;
mod switches;
mod terms;
mod undo;
mod verdict;
mod verify;

pub use diff::{Patches, Printed};
pub use keep_going::PartlyApplied;
pub use print::CommitLine;
pub use switches::Switch;
pub use terms::{Apply, Diff, Verify};
pub use undo::Undone;
pub use verdict::{Applied, Conflict, Flagged, HeldBack, Verdict};

pub use subjail_base::report::State;
pub use subjail_changes::merge::{Reason, Side};
pub use subjail_changes::patch::FilePatch;
pub use subjail_changes::scope::Hunks;

use crate::operation::{Served, serve};
use crate::runs::{current_folder, latest};

pub const OPERATIONS: &[Served] = &[
    serve::<diff::Print>(),
    serve::<diff::Split>(),
    serve::<checks::SavedCheck>(),
    serve::<checks::RecordCheck>(),
    serve::<terms::ApplyRequest>(),
    serve::<keep_going::Candidates>(),
    serve::<undo::Undo>(),
];
