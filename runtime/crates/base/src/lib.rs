//! What every layer of subjail shares: errors, the report of a run, and tools for text and threads.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod error;
pub mod interrupt;
pub mod mount_table;
pub mod name_table;
pub mod paths;
pub mod report;
pub mod secrets;
pub mod tail;
mod task;
pub mod text;
pub mod threads;
mod work;

pub use error::{Error, ErrorKind, Result};
pub use report::*;
