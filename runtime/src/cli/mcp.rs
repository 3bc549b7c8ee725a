//! `subjail mcp`.

use subjail_base::Result;
use subjail_launcher::Options;

pub(super) const ABOUT: &str = "Serve jails and jailed agents as MCP tools, on stdio";

const ABOUT_FLAGS: &str = "\
The flags are the most that a child may get. A Codex caller is also held to its own sandbox, and
needs no flags. Any other caller is read-only unless you pass `-w`.

Examples:
  codex mcp add subjail -- subjail mcp
  claude mcp add subjail -- subjail mcp -w --allow-agent claude --allow-host @npm

`codex exec` cancels each call that needs approval. To prevent that, add
`default_tools_approval_mode = \"approve\"` under `[mcp_servers.subjail]` in Codex's config.toml.";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = ABOUT_FLAGS)]
pub(super) struct Args {
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> Result<u8> {
    crate::mcp::serve(args.options, std::io::stdin(), std::io::stdout()).map(|()| 0)
}
