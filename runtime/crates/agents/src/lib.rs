//! Coding agents as jailed children, with an adapter for each.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod codex;

/// Every agent that subjail can run.
pub const ADAPTERS: &[&dyn subjail_launcher::Adapter] = &[&codex::Codex];
