//! subjail's own folder, which is at the same place in every jail and every mode.

use std::path::Path;

pub(crate) const TOP: &str = "/.subjail";
/// Where a jail reaches its launcher.
pub(crate) const SOCKET: &str = "/.subjail/socket";
pub(crate) const PROGRAMS: &str = "/.subjail/bin";
pub(crate) const SUBJAIL: &str = "/.subjail/bin/subjail";
/// All that is put into a jail for Codex.
pub(crate) const CODEX: &str = "/.subjail/codex";

pub(crate) fn is_in_a_jail() -> bool {
    Path::new(TOP).exists()
}
