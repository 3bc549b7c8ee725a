use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Doctor,
}

pub(super) fn run(_command: Command) -> Result<u8> {
    Ok(super::FAILED)
}
