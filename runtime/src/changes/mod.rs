//! From a jail's scratch to a change set, a patch and an apply.
//!
//! `staging` builds the layers, `survey` compares them, `set` freezes the result in a `vault`,
//! `patch` prints it, `merge` fits it to the files of today and `transaction` writes it. Nothing
//! here knows of the store's history or of the launcher.

pub(crate) mod commits;
mod copy;
pub(crate) mod entry;
pub(crate) mod folder;
pub(crate) mod git;
mod host_edits;
mod ignore;
pub(crate) mod layers;
pub(crate) mod merge;
pub(crate) mod name;
pub(crate) mod node;
pub(crate) mod parallel;
pub(crate) mod patch;
mod renames;
mod scan;
mod scene;
pub(crate) mod scope;
mod sensitive;
pub(crate) mod set;
mod staging;
pub(crate) mod summary;
mod survey;
pub(crate) mod transaction;
pub(crate) mod vault;
pub(crate) mod view;

pub(crate) use staging::{Purpose, Root, Site, Source, Staging, Wanted};

/// A longer path is left out of a change set.
const MAX_PATH_BYTES: usize = 16 << 10;
