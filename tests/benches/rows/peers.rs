//! Each jail, as a command that still needs the program to run in it.

use subjail_tests::{Cmd, TestHost};

pub const BWRAP: &str = "/usr/bin/bwrap --unshare-all --die-with-parent --new-session \
                         --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --tmpfs /run";

/// No jail, but a floor for any: the namespaces, with only `/proc` mounted and no loopback.
pub const UNSHARE: &str = "/usr/bin/unshare -UrpfnmiuC --mount-proc";

pub fn subjail(host: &TestHost, flags: &[&str]) -> Cmd {
    host.subjail(["run"]).args(flags).arg("--")
}

pub fn bwrap(host: &TestHost) -> Cmd {
    from_line(host, BWRAP)
}

pub fn unshare(host: &TestHost) -> Cmd {
    from_line(host, UNSHARE)
}

pub fn from_line(host: &TestHost, line: &str) -> Cmd {
    let mut words = line.split(' ');
    host.command(words.next().unwrap(), words)
}

/// With an overlay on the workspace, whose upper layer is on disk and empty.
pub fn bwrap_overlay(host: &TestHost) -> Cmd {
    with_overlay(host, bwrap(host))
}

/// A command line that shows what a jail of subjail's does: the system's folders, and a throwaway
/// overlay for each of the toolchain folders in the home.
pub fn bwrap_same_files(host: &TestHost) -> String {
    let mut line = BWRAP.replace("--ro-bind / /", "--ro-bind /usr /usr --ro-bind /etc /etc");
    for name in ["bin", "sbin", "lib", "lib64"] {
        line += &format!(" --symlink usr/{name} /{name}");
    }
    let mounts =
        subjail(host, &[]).args(["cut", "-d", " ", "-f", "5", "/proc/self/mountinfo"]).ok();
    for path in mounts.stdout.lines().map(std::path::Path::new) {
        let is_toolchain = path.starts_with(host.home()) && !host.workspace().starts_with(path);
        if is_toolchain && !path.starts_with(host.workspace()) && path.is_dir() {
            line += &format!(" --overlay-src {0} --tmp-overlay {0}", path.display());
        }
    }
    line
}

/// Adds that overlay to the command line of a bubblewrap.
pub fn with_overlay(host: &TestHost, bwrap: Cmd) -> Cmd {
    let layers = tempfile::tempdir_in(host.path("..")).unwrap().keep();
    let [upper, work] = ["upper", "work"].map(|name| host.mkdir(layers.join(name)));
    let workspace = host.workspace();
    bwrap.arg("--overlay-src").arg(workspace).arg("--overlay").args([&upper, &work, workspace])
}

pub fn sandlock(host: &TestHost) -> Cmd {
    sandlock_with(host, &[])
}

/// With its copy-on-write workspace, whose changes are not committed.
pub fn sandlock_workdir(host: &TestHost) -> Cmd {
    let workspace = host.path_str("");
    sandlock_with(host, &["-w", &workspace, "--workdir", &workspace, "--on-exit", "abort"])
}

fn sandlock_with(host: &TestHost, flags: &[&str]) -> Cmd {
    let program = host.tools().join("peers/bin/sandlock");
    host.command(program, ["run", "-r", "/", "-w", "/dev/null"]).args(flags).arg("--")
}

/// Codex's own program, without npm's script in front of it.
pub fn native_codex(host: &TestHost) -> String {
    let find = "ls \"$0\"/node_modules/@openai/codex-linux-*/vendor/*/bin/codex";
    host.sh(find).arg(host.tools()).ok().stdout.trim().to_owned()
}

pub fn codex_sandbox(host: &TestHost, mode: &str) -> Cmd {
    host.command(native_codex(host), ["sandbox", "--config", &format!("sandbox_mode={mode}"), "--"])
}

/// Anthropic's sandbox runtime, with no network and these writable paths.
pub fn srt(host: &TestHost, writable: &[&str]) -> Cmd {
    let settings = serde_json::json!({
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": writable, "denyWrite": []},
    });
    let file = host.write(format!("../srt-{}.json", writable.len()), settings.to_string());
    host.command(host.tools().join("node_modules/.bin/srt"), ["--settings"]).arg(file)
}
