//! From a jail's scratch to a change set, a patch and an apply.
//!
//! `list` walks a workspace, `base` keeps a copy of it and `staging` builds a run's layers on that.
//! `survey` compares them, `set` freezes the result in a `set_file`,
//! `patch` prints it, `merge` fits it to the files of today and `transaction` writes it. Nothing
//! here knows of the store's history or of the launcher.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod base;
pub mod commits;
mod copy;
pub mod entry;
pub mod folder;
pub mod git;
mod half_moved;
pub mod head;
mod host_names;
mod ignore;
mod ignored_paths;
mod kept;
pub mod layers;
mod lfs;
pub mod list;
pub mod merge;
pub mod name;
pub mod node;
pub mod parallel;
pub mod patch;
mod queue;
mod renames;
pub mod repository;
mod root;
mod run_layers;
mod scan;
pub mod scope;
mod screen;
pub mod sensitive;
pub mod set;
pub mod set_file;
mod staging;
mod survey;
pub mod transaction;
mod uncopied;
pub mod view;

pub use root::{Purpose, Root};
pub use staging::{RootSpec, Source, Staging, StagingParams};

/// A longer path is left out of a change set.
const MAX_PATH_BYTES: usize = 16 << 10;
