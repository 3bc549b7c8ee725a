//! From a jail's scratch to a change set, a patch and an apply.
//!
//! `staging` builds the layers, `scan` compares them, `set` freezes the result in a `vault`,
//! `patch` prints it, `merge` fits it to the files of today and `transaction` writes it.

pub(crate) mod commits;
mod copy;
pub(crate) mod entry;
pub(crate) mod folder;
pub(crate) mod git;
mod hunks;
mod ignore;
pub(crate) mod inherit;
pub(crate) mod merge;
pub(crate) mod moves;
pub(crate) mod node;
pub(crate) mod patch;
mod renames;
pub(crate) mod resolve;
mod scan;
pub(crate) mod selection;
mod sensitive;
pub(crate) mod set;
mod spelling;
mod staging;
pub(crate) mod summary;
mod tips;
pub(crate) mod transaction;
pub(crate) mod vault;
pub(crate) mod view;

pub(crate) use staging::{Purpose, Root, Source, Staging, Wanted};

/// A longer path is left out of a change set.
const MAX_PATH_BYTES: usize = 16 << 10;
