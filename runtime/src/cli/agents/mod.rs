use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Codex,
}

pub(super) fn run(_command: Command) -> Result<u8> {
    Ok(super::FAILED)
}

/// If this binary was started in place of Codex, under `wrap`, acts as Codex.
pub(super) fn stand_in() -> Option<Result<u8>> {
    None
}
