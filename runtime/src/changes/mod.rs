//! From a jail's scratch to a change set, a patch and an apply.

mod staging;
pub(crate) mod summary;

pub(crate) use staging::{Purpose, Root, Source, Staging, Wanted};
