//! `subjail` started by a plain Codex, whose sandbox cannot hold a jail.

use rustix::io::Errno;
use subjail_base::Error;
use subjail_launcher::own_folder;
use subjail_launcher::pool::HostError;

const MARKS: [&str; 3] = ["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"];
const FIX: &str = "Codex's own sandbox cannot hold a jail; add `subjail mcp` to Codex as an MCP \
    server, and delegate through its tools";

/// Adds the fix to an error that Codex's sandbox has likely caused. The first failure under it is
/// often a store that cannot be written, long before any jail is tried.
pub fn hint_at_outer_sandbox(mut error: Error) -> Error {
    if MARKS.iter().all(|name| std::env::var_os(name).is_none()) || own_folder::is_in_a_jail() {
        return error;
    }
    let errno = error.errno().map(Errno::from_raw_os_error);
    if error.cause::<HostError>().is_some_and(|cause| cause.is_denial()) {
        error.hints = vec![FIX.into()];
    } else if matches!(errno, Some(Errno::ROFS | Errno::ACCESS | Errno::PERM)) {
        error.hints.insert(0, FIX.into());
        error.hints.dedup();
    }
    error
}
