//! Many jails from one command: a list of agent tasks, or the rows of a table.

pub(crate) mod batch;
mod capture;
mod halt;
mod merge;
mod plan;
mod queue;
pub(crate) mod task;

pub(crate) use halt::Halt;
pub(crate) use plan::{Conclusion, FanOut, Member};
pub(crate) use queue::Queue;
pub(crate) use task::{News, explain};
