//! What a jail hands its launcher, or leaves unread, cannot hold the launcher up.

use subjail_tests::{TestHost, as_user};

fn python(host: &TestHost, flags: &[&str], script: &str) {
    host.write("script.py", format!("import os, socket, struct, subprocess\n{script}"));
    host.jailed(flags, "python3 script.py").ok();
}

#[test]
fn a_request_carries_three_descriptors_at_most() {
    as_user(|host| {
        let script = r#"
body = b'{"Perform": {"operation": "list", "arguments": {}}}'
for count, expected in [(3, b"Reply"), (4, b"more than 3"), (253, b"more than 3")]:
    s = socket.socket(socket.AF_UNIX); s.connect("/.subjail/socket")
    socket.send_fds(s, [struct.pack("<I", len(body)) + body], [0] * count)
    assert expected in s.recv(4096), count"#;
        python(host, &[], script);
    });
}

#[test]
fn a_nested_run_ends_although_reading_its_input_blocks() {
    as_user(|host| {
        // This socket is ready with one byte, and a read of it waits for two.
        let script = r#"
ours, its = socket.socketpair()
its.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2)
ours.send(b"x")
subprocess.run(["subjail", "run", "--", "sleep", "0.3"], stdin=its, check=True, timeout=50)"#;
        python(host, &[], script);
    });
}

#[test]
fn a_descriptor_that_is_no_stream_is_refused() {
    as_user(|host| {
        let script = r#"
subprocess.run(["true"], stdin=os.eventfd(0), check=True)
run = subprocess.run(["subjail", "run", "--", "true"], stdin=os.eventfd(0), capture_output=True)
assert run.returncode == 125 and b"no file, pipe, socket or terminal" in run.stderr, run"#;
        python(host, &[], script);
    });
}

#[test]
fn operations_that_wait_or_are_not_read_hold_up_no_other() {
    as_user(|host| {
        let script = r#"
def start(*arguments): return subprocess.Popen(["subjail", *arguments], stdout=subprocess.PIPE)
start("run", "-w", "--name", "big", "--", "sh", "-c", "seq 200000 > numbers").wait()
start("run", "--detach", "--name", "slow", "--", "sleep", "600").wait()
waits = [start("wait", "slow") for _ in range(8)]
diffs = [start("diff", "big") for _ in range(8)]
for diff in diffs: assert diff.stdout.read(1)
assert [show.wait(50) for show in [start("show", "big") for _ in range(20)]] == [0] * 20
for diff in diffs: assert b"+200000\n" in diff.stdout.read()
assert start("stop", "slow").wait(50) == 0
for wait in waits: wait.wait(50)"#;
        python(host, &["-w"], script);
    });
}
