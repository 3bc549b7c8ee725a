//! Turns a plan into a jail.

pub mod network;
