//! Makes a child's text fit for a model: bounded, without secrets, and in pages.

mod pages;
mod redact;

pub(super) use pages::{PAGE_BYTES, Pages};
pub(super) use redact::Redactor;
pub(super) use subjail_base::tail::{Tail, clip};

/// Takes a stream of any length, and keeps what a result's pages can hold of its start and end.
pub(super) fn buffer() -> Tail {
    Tail::with_head(8 << 20)
}
