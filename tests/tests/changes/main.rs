//! What a run changed, from the scratch to the workspace, and the store that keeps it.

mod apply;
mod base;
mod branch;
mod conflicts;
mod crash;
mod git;
mod lossless;
mod review;
mod store;
mod verify;
