//! Runs a test in namespaces of its own, by starting the test program twice more.
//!
//! The process that cargo started makes a scratch folder and calls `unshare`. The second one is
//! PID 1 there: it sets the host up, and reaps. The third has lost its privileges and runs the body.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::sync::LazyLock;
use std::{env, io, thread};

use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{Pid, geteuid, setsid};

use crate::layout::{self, USER_ID};
use crate::{Setup, TestHost, processes, programs, wait};

const STAGE: &str = "SUBJAIL_TEST_STAGE";
const CALL: &str = "SUBJAIL_TEST_CALL";
const IN_USER_NAMESPACE: &str = "SUBJAIL_TEST_IN_USER_NAMESPACE";

/// Runs `body` as an unprivileged user.
pub fn as_user(body: impl FnOnce(&TestHost)) {
    as_user_with(|_| {}, body);
}

/// Runs `body` as an unprivileged user, and gives its text to the test's first process, which can
/// read and write the checkout's snapshots. It must be the test's only host.
pub fn text_as_user(body: impl FnOnce(&TestHost) -> String) -> String {
    isolate(USER_ID, |_| {}, body)
}

/// Runs `setup` with privileges, then `body` as an unprivileged user, in another process.
pub fn as_user_with(setup: impl FnOnce(&Setup), body: impl FnOnce(&TestHost)) {
    isolate(USER_ID, setup, with_no_text(body));
}

/// Runs `body` as root.
pub fn as_root(body: impl FnOnce(&TestHost)) {
    as_root_with(|_| {}, body);
}

/// Runs `setup`, then `body` as root, in another process.
pub fn as_root_with(setup: impl FnOnce(&Setup), body: impl FnOnce(&TestHost)) {
    isolate(0, setup, with_no_text(body));
}

fn with_no_text(body: impl FnOnce(&TestHost)) -> impl FnOnce(&TestHost) -> String {
    |host| {
        body(host);
        String::new()
    }
}

/// Whether root here is only the root of a user namespace.
pub(crate) fn in_user_namespace() -> bool {
    env::var_os(IN_USER_NAMESPACE).is_some()
}

fn isolate(
    user: u32,
    setup: impl FnOnce(&Setup),
    body: impl FnOnce(&TestHost) -> String,
) -> String {
    // A test may ask for several hosts in turn; the inner processes serve just one of them.
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(STAGE).as_deref() {
        Err(_) => run_in_namespaces(&call),
        Ok(_) if env::var(CALL) != Ok(call) => String::new(),
        Ok("init") => {
            leave_the_callers_terminal();
            setup(&Setup::private_host(user));
            process::exit(reap_until_exit_of(start_body(user)));
        }
        Ok(_) => {
            fs::write(layout::PASSED, body(&TestHost::new(user))).unwrap();
            process::exit(0);
        }
    }
}

fn only_this_test() -> [String; 3] {
    let name = thread::current().name().expect("call this from the test's own thread").to_owned();
    ["--exact".into(), "--nocapture".into(), name]
}

/// An ordinary user becomes the root of a user namespace, with any subordinate ids as other users.
fn unshare_as_root() -> Command {
    static HAS_SUBORDINATE_IDS: LazyLock<bool> = LazyLock::new(|| {
        let trial =
            Command::new("unshare").args(["--map-root-user", "--map-auto", "true"]).output();
        trial.is_ok_and(|trial| trial.status.success())
    });
    let mut unshare = Command::new("unshare");
    if !geteuid().is_root() {
        unshare.arg("--map-root-user").args(HAS_SUBORDINATE_IDS.then_some("--map-auto"));
        unshare.env(IN_USER_NAMESPACE, "1");
    }
    unshare
}

fn run_in_namespaces(call: &str) -> String {
    let scratch = Scratch::new();
    programs::provide(&scratch.0);
    let (log_reader, log) = io::pipe().unwrap();
    let mut unshare = unshare_as_root();
    let mut init = unshare
        .args(["--net", "--mount", "--ipc", "--uts", "--pid", "--mount-proc", "--kill-child"])
        // Under `nohup` or `&` some signals are ignored, and every child would inherit that.
        .args(["env", "--default-signal"])
        .arg(env::current_exe().unwrap())
        .args(only_this_test())
        .envs([(STAGE, "init"), (CALL, call)])
        .current_dir(&scratch.0)
        .stdin(Stdio::piped())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .expect("the tests need `unshare`, from util-linux");
    let _lifeline = init.stdin.take();
    drop(unshare);
    // Through `println`, which the test runner captures.
    for line in BufReader::new(log_reader).split(b'\n') {
        println!("{}", String::from_utf8_lossy(&line.unwrap()));
    }
    let status = init.wait().unwrap();
    let passed = layout::on_disk(&scratch.0, layout::PASSED);
    assert!(status.success() && passed.exists(), "the test failed ({status}); see its output");
    fs::read_to_string(passed).unwrap()
}

/// No test may type into the developer's terminal. Ctrl-C then arrives as the end of stdin.
fn leave_the_callers_terminal() {
    setsid().unwrap();
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
}

/// The body gets the host's clean environment too, for tests that call the library.
fn start_body(user: u32) -> Pid {
    let mut body = TestHost::new(user).command(layout::TEST_PROGRAM, only_this_test());
    if in_user_namespace() && user != 0 {
        let id = user.to_string();
        body = body.under(&["unshare", "--map-user", &id, "--map-group", &id]);
    }
    let mut body = body.to_std();
    if !in_user_namespace() {
        body.uid(user).gid(user);
    }
    let settings = ["SUBJAIL_TEST_", "SUBJAIL_BENCH", "RUST_BACKTRACE", "PROPTEST_"];
    let is_setting = |name: &str| settings.iter().any(|prefix| name.starts_with(prefix));
    body.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)));
    Pid::from_raw(body.env(STAGE, "body").stdin(Stdio::null()).spawn().unwrap().id().cast_signed())
}

fn reap_until_exit_of(body: Pid) -> i32 {
    thread::spawn(|| {
        thread::sleep(wait::test_deadline());
        eprintln!("the test passed its deadline; still running: {:#?}", processes::live());
        process::exit(1);
    });
    loop {
        match wait().unwrap() {
            WaitStatus::Exited(pid, code) if pid == body => return code,
            WaitStatus::Signaled(pid, signal, _) if pid == body => return 128 + signal as i32,
            _ => {}
        }
    }
}

/// A folder on disk, since `/tmp` is often a tmpfs. Its parent keeps other users out.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        let private = tempfile::Builder::new()
            .prefix("subjail-test-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/var/tmp")
            .unwrap();
        let scratch = Self(private.keep().join("scratch"));
        fs::create_dir(&scratch.0).unwrap();
        scratch
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let private = self.0.parent().unwrap();
        if fs::remove_dir_all(private).is_err() {
            // Overlays and tests leave folders that even their owner cannot enter.
            let _ = unshare_as_root().args(["rm", "-rf"]).arg(private).status();
        }
    }
}
