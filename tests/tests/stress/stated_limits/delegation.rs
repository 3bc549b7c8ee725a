//! The socket over which a jail asks its launcher.

use subjail_tests::as_user;

use super::python;

#[test]
fn a_delegation_request_has_16_mib_and_a_jail_256_open() {
    as_user(|host| {
        let script = r#"
import socket, struct
def connect():
    s = socket.socket(socket.AF_UNIX); s.connect("/.subjail/socket"); return s
def ask(size, body=b'{"Perform": {"operation": "list", "arguments": {}}}'):
    s = connect()
    try: s.sendall(struct.pack("<I", size) + body.ljust(min(size, 16 << 20)))
    except BrokenPipeError: pass
    return s.recv(4096)
assert b"Reply" in ask(16 << 20)
assert b"the limit is" in ask((16 << 20) + 1) and b"the limit is" in ask(1 << 31)
held = [connect() for _ in range(250)]
assert b"Reply" in ask(100)
held += [connect() for _ in range(600)]
assert any(b"256 requests open" in s.recv(4096) for s in held[250:])
for s in held: s.recv(4096)
assert b"Reply" in ask(100)"#;
        python(host, &[], script).ok();
    });
}

#[test]
fn open_requests_have_32_mib_together_and_5_seconds_of_silence() {
    as_user(|host| {
        let script = r#"
import socket, struct, time
def begin(size, sent):
    s = socket.socket(socket.AF_UNIX); s.connect("/.subjail/socket")
    began = time.monotonic()
    try: s.sendall(struct.pack("<I", size) + b" " * sent)
    except BrokenPipeError: pass
    return s, began
# More than a socket holds, so the launcher has begun to read each when this returns.
silent = [begin(16 << 20, 4 << 20) for _ in range(2)]
assert b"more than 32 MiB" in begin(1, 1)[0].recv(4096)
for s, _ in [begin(16 << 20, 0) for _ in range(50)]: assert b"Err" in s.recv(4096)
for s, began in silent:
    answer = s.recv(4096)
    assert b"cannot read the request" in answer and b"32 MiB" not in answer, answer
    assert time.monotonic() - began >= 5"#;
        python(host, &[], script).ok();
    });
}
