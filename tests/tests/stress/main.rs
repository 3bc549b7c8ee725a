//! The slow tests: stated limits at their edges, and the soak.

mod soak;
mod stated_limits;
