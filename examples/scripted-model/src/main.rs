//! Serves the scripted model until it is killed.

use std::net::Ipv4Addr;
use std::{io, thread};

use clap::Parser;
use scripted_model::{ScriptedModel, claude_settings, codex_config};

/// A scripted stand-in for OpenAI's and Anthropic's model APIs. Prints its port, then serves on 127.0.0.1.
#[derive(Parser)]
struct Options {
    /// The port; 0 takes any free one
    #[arg(default_value_t = 0)]
    port: u16,
    /// Answer 401 unless this is the key
    #[arg(long, value_name = "KEY")]
    require_key: Option<String>,
    /// Only print a config.toml that points Codex at this port, with this key
    #[arg(long, requires = "port")]
    print_config: bool,
    /// Only print a settings.json that does the same for Claude Code
    #[arg(long, requires = "port")]
    print_claude_settings: bool,
}

fn main() -> io::Result<()> {
    let Options { port, require_key, print_config, print_claude_settings } = Options::parse();
    let (origin, key) =
        (format!("http://127.0.0.1:{port}"), require_key.as_deref().unwrap_or("unused"));
    if print_config || print_claude_settings {
        let codex = codex_config(&format!("{origin}/v1"), key);
        print!("{}", if print_config { codex } else { claude_settings(&origin, key) });
        return Ok(());
    }
    let model = ScriptedModel::start((Ipv4Addr::LOCALHOST, port))?;
    model.stop_recording();
    if let Some(key) = require_key {
        model.require_key(&key);
    }
    println!("{}", model.address().port());
    loop {
        thread::park();
    }
}
