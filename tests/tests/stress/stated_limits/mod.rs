//! The fixed limits that the manual states, each just under and far over.

mod delegation;
mod files;
mod gateway;
mod mcp;
mod relay;

use subjail_tests::{Cmd, TestHost};

const MIB: usize = 1 << 20;

/// The launcher and all that it starts get 1 GiB each, and two minutes.
fn capped(command: Cmd) -> Cmd {
    command.under(&["prlimit", "--data=1073741824", "timeout", "--signal=KILL", "120"])
}

fn python(host: &TestHost, flags: &[&str], script: &str) -> Cmd {
    host.write("script.py", script);
    capped(host.jailed(flags, "python3 script.py"))
}
