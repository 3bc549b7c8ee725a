//! Names the fix for a host that refuses a step of the launch.

use rustix::io::Errno;
use subjail_shim::{SetupError, Stage};

use crate::{Error, ErrorKind};

pub(super) fn explain(error: &SetupError) -> Error {
    let errno = error.errno.map(Errno::from_raw_os_error);
    let is_denied = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
    let fix = match error.stage {
        Stage::Namespaces | Stage::Mounts | Stage::Seccomp
            if is_denied && is_in_codex_sandbox() =>
        {
            "Codex's own sandbox cannot hold a jail; add `subjail mcp` to Codex as an MCP server, and delegate through its tools"
        }
        Stage::Namespaces | Stage::Mounts
            if is_denied && setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") =>
        {
            "AppArmor keeps user namespaces from this program; `subjail doctor` prints a profile that allows them"
        }
        Stage::Namespaces if errno == Some(Errno::NOSPC) => {
            "user namespaces are switched off or used up; raise `user.max_user_namespaces` with sysctl, or run `subjail doctor`"
        }
        Stage::Namespaces if is_denied => {
            "allow user namespaces: in Docker, with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`; `subjail doctor` says more"
        }
        Stage::Proc => {
            "a container masks parts of /proc; start it with `--security-opt systempaths=unconfined`"
        }
        Stage::Overlay => {
            "try `--snapshot`, or set `SUBJAIL_HOME` to a folder on a local disk; `subjail doctor` checks both"
        }
        Stage::Landlock => "use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` list",
        _ => "run `subjail doctor`, which checks this host and prints the fix",
    };
    Error::new(ErrorKind::Unsupported, error.to_string()).hint(fix)
}

/// For a launch whose jail stood, but whose `program` did not start.
pub(super) fn explain_exec(error: &SetupError, program: &std::ffi::OsStr) -> Error {
    let program = program.display();
    if error.errno == Some(Errno::NOENT.raw_os_error()) {
        Error::new(ErrorKind::CommandNotFound, format!("command `{program}` not found in the jail"))
            .hint("check its name, `PATH` and its `#!` line; `--read FOLDER` shows a folder that the jail lacks")
    } else {
        Error::new(
            ErrorKind::CommandNotExecutable,
            format!("cannot run `{program}`: {}", error.cause),
        )
        .hint("name an executable file, or run a script through its interpreter")
    }
}

fn is_in_codex_sandbox() -> bool {
    ["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

fn setting_is(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|set| set.trim() == value)
}
