//! What the stand-in does with an orchestrator's call of Codex.

mod app_server;
mod arguments;
mod call;
mod choices;
mod command_line;
mod delegated;

pub(super) use call::decide;
pub(super) use choices::UserChoices;
