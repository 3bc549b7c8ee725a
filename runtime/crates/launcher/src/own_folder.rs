//! subjail's own folder, which is at the same place in every jail and every mode.

use std::path::Path;

pub const TOP: &str = "/.subjail";
/// Where a jail reaches its launcher.
pub const SOCKET: &str = "/.subjail/socket";
pub const PROGRAMS: &str = "/.subjail/bin";
pub const SUBJAIL: &str = "/.subjail/bin/subjail";
/// The hidden subcommand that watches a command for `subjail why`.
pub const TRACER: &str = "trace-command";

pub fn is_in_a_jail() -> bool {
    Path::new(TOP).exists()
}
