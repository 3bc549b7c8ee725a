//! Many jails from one command: a list of agent tasks, or the rows of a table.

pub(crate) mod batch;
mod capture;
mod merge;
mod pool;
mod tasks;

pub(crate) use pool::Halt;
pub(crate) use tasks::{Conclusion, FanOut, Member, News, explain};

/// How many jails work at once, unless the user says otherwise.
const DEFAULT_PARALLEL: usize = 6;
