//! What a run changed, from the scratch to the workspace, and the store that keeps it.

mod apply;
mod base;
mod branch;
mod conflicts;
mod crash;
mod git;
mod housekeeping;
mod lossless;
mod merging;
mod review;
mod store;
mod upgrade;
mod upkeep;
mod verify;
mod view;
