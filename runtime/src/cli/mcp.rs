use crate::Result;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    options: crate::Options,
}

pub(super) fn run(_args: Args) -> Result<u8> {
    Ok(super::FAILED)
}
