//! Serves the scripted model until it is killed.

use std::net::Ipv4Addr;
use std::{io, thread};

use clap::Parser;
use scripted_model::{ScriptedModel, codex_config};

/// A scripted stand-in for the Responses API. Prints its port, then serves on 127.0.0.1.
#[derive(Parser)]
struct Options {
    /// The port; 0 takes any free one
    #[arg(default_value_t = 0)]
    port: u16,
    /// Answer 401 unless this is the bearer token
    #[arg(long, value_name = "KEY")]
    require_key: Option<String>,
    /// Only print a config.toml that points Codex at this port, with this key
    #[arg(long, requires = "port")]
    print_config: bool,
}

fn main() -> io::Result<()> {
    let Options { port, require_key, print_config } = Options::parse();
    if print_config {
        let key = require_key.as_deref().unwrap_or("unused");
        print!("{}", codex_config(&format!("http://127.0.0.1:{port}/v1"), key));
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
