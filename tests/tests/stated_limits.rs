//! The fixed limits that the manual states, each just under and far over.

mod internet;
#[expect(dead_code, reason = "the MCP tests use the rest")]
#[path = "mcp/client.rs"]
mod mcp;

use std::fs::File;
use std::io::{self, Read, Write};

use internet::{denials, serve, with_internet};
use mcp::{Client, text};
use serde_json::json;
use subjail_tests::{Cmd, TestHost, as_user, as_user_with};

const MIB: usize = 1 << 20;

/// The launcher and all that it starts get 1 GiB each, and two minutes.
fn capped(command: Cmd) -> Cmd {
    command.under(&["prlimit", "--data=1073741824", "timeout", "--signal=KILL", "120"])
}

fn python(host: &TestHost, flags: &[&str], script: &str) -> Cmd {
    host.write("script.py", script);
    capped(host.jailed(flags, "python3 script.py"))
}

fn server(host: &TestHost) -> Client {
    Client::greet("test", capped(host.subjail(["mcp"])).spawn())
}

fn sparse_file(host: &TestHost, name: &str, start: &[u8], size: usize) {
    let file = File::options().write(true).open(host.write(name, start)).unwrap();
    file.set_len(size as u64).unwrap();
}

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
fn a_changed_path_has_16384_bytes() {
    as_user(|host| {
        let script = "import os
for depth in range(1, 1001):
    os.mkdir('d' * 199); os.chdir('d' * 199)
    if depth in (81, 82, 1000): open(f'at-{depth}', 'w').write('x')";
        let (output, report) = python(host, &["-w"], script).run_with_report();
        output.exits(0);
        assert!(report["left_out"]["too_long"].as_u64() > Some(0), "{}", report["left_out"]);
        capped(host.subjail(["diff"])).ok().stdout_has("/at-81").lacks("/at-82").lacks("/at-1000");
        capped(host.subjail(["discard", text(&report["id"])])).ok();
    });
}

#[test]
fn a_file_is_text_up_to_8_mib() {
    as_user(|host| {
        for (size, shown) in [("8M", "\n+a line"), ("64M", "GIT binary patch")] {
            let script = format!("yes 'a line {}' | head -c {size} > f", "x".repeat(1000));
            capped(host.jailed(&["-w", "--name", size], script)).ok();
            capped(host.subjail(["diff", size])).ok().stdout_has(shown);
        }
    });
}

#[test]
fn hide_patterns_match_100_000_paths() {
    as_user_with(
        |setup| setup.mount_tmpfs(setup.mkdir("~/many"), "nr_inodes=400k,uid=4242,gid=4242"),
        |host| {
            let host = host.with_workspace("~/many");
            let add = |numbers: std::ops::Range<u32>| {
                numbers.for_each(|n| drop(host.write(format!("{}/{n}.pem", n / 1000), "")));
            };
            let launch = || capped(host.jailed(&["--hide", "*.pem"], "find . -name '*.pem'"));
            add(0..100_000);
            launch().ok().stdout_is("");
            add(100_000..300_000);
            launch().exits(125).stderr_has("more than 100000 paths");
        },
    );
}

#[test]
fn a_jail_has_24_ports_of_the_host() {
    as_user(|host| {
        serve("127.0.0.1:7024", |_| Ok(()));
        let with_ports = |count| {
            let flags = (1..=count).map(|n| format!("--host-port={}", 7000 + n));
            capped(host.subjail(["run"]).args(flags).args(["--", "probe", "tcp", "127.0.0.1:7024"]))
        };
        with_ports(24).ok();
        for count in [25, 10_000] {
            with_ports(count).exits(125).stderr_has("more than 24 ports");
        }
    });
}

#[test]
fn a_client_hello_has_64_kib() {
    with_internet(|host, _| {
        serve("[::]:7000", |mut client| {
            client.read_exact(&mut [0])?;
            client.write_all(b"x")?;
            io::copy(&mut client, &mut io::sink()).map(drop)
        });
        let script = r#"
import socket, ssl
def hello(protocols):
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    context.set_alpn_protocols([f"{n:0200}" for n in range(protocols)])
    try: context.wrap_bio(ssl.MemoryBIO(), sent, False, "a.test").do_handshake()
    except ssl.SSLWantReadError: return sent.read()
def answer(opening):
    server = socket.create_connection(("a.test", 7000))
    try: server.sendall(opening); return server.recv(1)
    except ConnectionError: return b""
print(answer(hello(300)))
record = lambda byte: b"\x16\x03\x01\x00\x01" + bytes([byte])
print(answer(b"".join(map(record, b"\x01\x00\xff\xf0" + bytes(1 << 20)))))"#;
        let (output, report) =
            python(host, &["--allow-host", "a.test:7000"], script).run_with_report();
        output.stdout_is("b'x'\nb''\n");
        assert_eq!(denials(&report).len(), 1);
    });
}

#[test]
fn a_batch_row_prints_1_mib() {
    as_user(|host| {
        host.write("rows.csv", "size\n1M\n500M\n");
        let command = ["sh", "-c", "yes | head -c {size}"];
        capped(host.subjail(["batch", "rows.csv", "-o", "out.csv", "--"]).args(command)).exits(1);
        let mut results = csv::Reader::from_path(host.path("out.csv")).unwrap();
        let rows: Vec<_> = results.records().map(Result::unwrap).collect();
        assert_eq!([&rows[0][1], &rows[1][1]], ["completed", "failed"]);
        assert!(rows[0][2].len() > MIB && rows[1][3].contains("1 MiB"), "{}", &rows[1][3]);
    });
}

#[test]
fn an_image_has_50_mib() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let show = |size| {
            sparse_file(&host, "a.png", b"\x89PNG\r\n\x1a\n", size);
            host.subjail(["codex", "run", "--memory", "2G", "-i", "a.png", "-t", "SAY: seen"])
        };
        show(50 * MIB).ok().stdout_has("seen");
        capped(show(100_000 * MIB)).exits(125).stderr_has("50 MiB");
    });
}

#[test]
fn a_model_request_has_64_kib_of_headers_and_64_mib_of_body() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = r#"url=$(grep -o 'http://[^"]*' "$CODEX_HOME/config.toml")/responses
post() {
    size=$1; shift
    { echo '{"model": "any", "input": [{"role": "user", "content": "SAY: hi"}]}'; yes ' '; } |
        head -c $size | curl -s -o /dev/null -w '%{http_code} ' -X POST -T - "$@" $url
}
header() { echo "X-Long: $(head -c $1 /dev/zero | tr '\0' x)" > /tmp/header; post 1K -H @/tmp/header; }
header 63K; header 90K; post 64M; post 100G"#;
        host.write_script("script", &format!("{{ {script}; }} > statuses"));
        let task = ["codex", "run", "-w", "--apply", "-t", "RUN: ./script\nSAY: done"];
        capped(host.subjail(task)).ok();
        assert_eq!(host.read("statuses"), "200 431 200 400 ");
    });
}

#[test]
fn a_jail_has_64_connections_to_the_gateway() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = r#"
import os, re, socket
config = open(os.environ["CODEX_HOME"] + "/config.toml").read()
address, held = re.search(r"http://([^:]*):(\d+)", config).groups(), []
for _ in range(500):
    try:
        gateway = socket.create_connection(address)
        gateway.sendall(b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n")
        if gateway.recv(1): held.append(gateway)
    except ConnectionError: pass
open("held", "w").write(str(len(held)))"#;
        host.write("hold.py", script);
        let task = ["codex", "run", "-w", "--apply", "-t", "RUN: python3 hold.py\nSAY: done"];
        capped(host.subjail(task)).ok();
        // Codex may keep one of its own.
        assert!(["63", "64"].contains(&&*host.read("held")), "{} were held", host.read("held"));
    });
}

#[test]
fn an_mcp_message_has_16_mib() {
    as_user(|host| {
        let mut client = server(host);
        for (size, answer) in [(16 * MIB - 100, r#""result":{}"#), (100 * MIB, "16 MiB")] {
            client.request("ping", json!({"padding": "x".repeat(size)}));
            client.server.wait_for_stdout(answer);
        }
        assert_eq!(client.sh("read-only", "echo alive")["stdout"], "alive\n");
    });
}

#[test]
fn an_mcp_output_has_8_mib_and_the_latest_64_are_kept() {
    as_user(|host| {
        let mut client = server(host);
        let mut print = |size| {
            let run = client.sh("read-only", &format!("yes '{:100}' | head -c {size}", ""));
            run["shortened"]["stdout"]["id"].clone()
        };
        let [forgotten, whole, clipped] = ["20K", "8M", "500M"].map(&mut print);
        (0..62).for_each(|_| drop(print("20K")));
        client.refuses("read_output", json!({"id": forgotten}), text(&forgotten));
        for (id, is_clipped) in [(whole, false), (clipped, true)] {
            let middle = client.call("read_output", json!({"id": id, "offset": 4 * MIB - 100}));
            assert_eq!(text(&middle["text"]).contains("bytes were dropped"), is_clipped);
        }
    });
}

#[test]
fn an_mcp_server_has_1024_calls_under_way() {
    as_user(|host| {
        let mut client = server(host);
        let sleep = json!({"name": "run_command", "arguments": {"command": ["sleep", "600"]}});
        for _ in 0..5000 {
            client.request("tools/call", sleep.clone());
        }
        let refused = || client.server.stdout().matches("\"isError\":true").count();
        subjail_tests::wait_until("the rest are refused", || refused() == 5000 - 1024);
        assert!(client.server.stdout().contains("1024 calls are already waiting"));
        client.leave();
    });
}

#[test]
fn an_mcp_server_has_256_turns() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut client =
            Client::greet("test", capped(host.subjail(["mcp", "--max-children=1"])).spawn());
        let group = |size| json!({"tasks": vec![json!({"task": "HOLD: all"}); size]});
        client.refuses("spawn_agent", group(100_000), "256");
        client.call("spawn_agent", group(256));
        client.refuses("spawn_agent", group(1), "256");
        client.leave();
    });
}
