//! Makes a child's text fit for a model: bounded, without secrets, and in pages.

mod clipped;
mod pages;
mod redact;

pub(super) use clipped::{Clipped, clip};
pub(super) use pages::{PAGE_BYTES, Pages};
pub(super) use redact::Redactor;
