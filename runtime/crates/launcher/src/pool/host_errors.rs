//! Names the fix for a host that refuses a step of the launch.

use rustix::io::Errno;
use subjail_base::{Error, ErrorKind};
use subjail_shim::{SetupError, Stage};

const USE_MCP: &str = "Codex's own sandbox cannot hold a jail; add `subjail mcp` to Codex as an MCP server, and delegate through its tools";
const DOCKER_FLAGS: &str = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";
const INSTALL_PROFILE: &str = "subjail doctor --apparmor-profile | sudo tee /etc/apparmor.d/subjail && sudo apparmor_parser -r /etc/apparmor.d/subjail";

pub fn explain(error: &SetupError) -> Error {
    Error::new(ErrorKind::Unsupported, error.to_string()).hint(fix(error))
}

fn fix(error: &SetupError) -> String {
    let errno = error.errno.map(Errno::from_raw_os_error);
    let is_denied = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
    let needs_namespace = matches!(error.stage, Stage::Namespaces | Stage::Mounts);
    match error.stage {
        Stage::Namespaces | Stage::Mounts | Stage::Seccomp if is_denied && is_in_codex_sandbox() => {
            USE_MCP.into()
        }
        _ if needs_namespace && is_denied && setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            format!("AppArmor keeps user namespaces from this program; allow them with `{INSTALL_PROFILE}`, or in Docker with `{DOCKER_FLAGS}`")
        }
        Stage::Namespaces if is_denied && setting_is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are switched off; run `sudo sysctl kernel.unprivileged_userns_clone=1`".into()
        }
        Stage::Namespaces if errno == Some(Errno::NOSPC) => {
            "user namespaces are switched off or used up; run `sudo sysctl user.max_user_namespaces=16384`".into()
        }
        Stage::Namespaces if errno == Some(Errno::INVAL) => {
            "use a kernel that is built with user, PID and network namespaces".into()
        }
        Stage::Namespaces | Stage::Mounts if is_denied => {
            format!("a container, a chroot or a seccomp filter forbids this; in Docker, use `{DOCKER_FLAGS}`")
        }
        Stage::Proc => {
            "a container masks parts of /proc; start it with `--security-opt systempaths=unconfined`".into()
        }
        Stage::Overlay if errno == Some(Errno::NODEV) => "run `sudo modprobe overlay`".into(),
        Stage::Overlay => {
            "try `--snapshot`, or set `SUBJAIL_HOME` to a folder on a local disk; `subjail doctor` checks the store".into()
        }
        Stage::Landlock => "use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` list".into(),
        Stage::Seccomp => "use Linux 5.19 or later, built with `CONFIG_SECCOMP_FILTER`".into(),
        Stage::Network => {
            "granting hosts needs nftables; run `sudo modprobe --all nf_tables nft_chain_nat nft_redir`".into()
        }
        _ if matches!(errno, Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE)) => {
            "processes, memory or open files have run out; raise that limit, or run fewer jails at once".into()
        }
        _ => "run `subjail doctor`, which checks this host and prints the fix".into(),
    }
}

/// For a launch whose jail stood, but whose `program` did not start.
pub fn explain_exec(error: &SetupError, program: &std::ffi::OsStr) -> Error {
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

/// Codex's sandbox shows first as a store that cannot be written, long before any jail is tried.
pub fn minding_codex_sandbox(mut error: Error) -> Error {
    let is_barred = [Errno::ROFS, Errno::ACCESS, Errno::PERM]
        .iter()
        .any(|errno| error.errno() == Some(errno.raw_os_error()));
    if is_barred && is_in_codex_sandbox() && !crate::own_folder::is_in_a_jail() {
        error.hints.retain(|hint| hint != USE_MCP);
        error.hints.insert(0, USE_MCP.into());
    }
    error
}

fn is_in_codex_sandbox() -> bool {
    ["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

fn setting_is(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|set| set.trim() == value)
}
