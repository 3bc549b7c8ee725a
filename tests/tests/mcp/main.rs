//! `subjail mcp`, driven over its stdio.

mod agents;
mod ceiling;
mod checks;
mod commands;
mod full_store;
mod protocol;
mod real_clients;
