//! The library, as another crate uses it.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod codex_driver;
mod fuzz;
mod launcher;
