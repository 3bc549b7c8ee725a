//! `subjail mcp`.

use crate::{Options, Result};

const ABOUT_FLAGS: &str = "\
The flags are the most that a child may get. A Codex caller is also held to its own sandbox, and
needs no flags. Any other caller is read-only unless you pass `-w`.

Examples:
  codex mcp add subjail -- subjail mcp
  claude mcp add subjail -- subjail mcp -w --allow-host @npm";

#[derive(clap::Args)]
#[command(after_help = ABOUT_FLAGS)]
pub(super) struct Args {
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> Result<u8> {
    crate::mcp::serve(args.options, std::io::stdin(), std::io::stdout()).map(|()| 0)
}
