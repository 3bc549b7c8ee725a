//! The relay and the resolver. Their long time-outs and the number of names have unit tests.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use subjail_tests::internet::{denials, serve, with_internet};
use subjail_tests::{as_user, as_user_with};

use super::{capped, python};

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
fn a_jail_has_2048_connections() {
    with_internet(|host, _| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        assert!(maximum.is_none_or(|most| most >= 8192), "this needs a hard `ulimit -n` of 8192");
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        serve("[::]:7000", |mut client| {
            client.write_all(b"x")?;
            io::copy(&mut client, &mut io::sink()).map(drop)
        });
        let script = r#"
import socket
address, held = (socket.gethostbyname("a.test"), 7000), []
def hold():
    try:
        server = socket.create_connection(address)
        if server.recv(1): held.append(server)
    except ConnectionResetError: pass
for _ in range(10_000): hold()
print(len(held))
held.pop().close()
while len(held) < 2048: hold()"#;
        let run = python(host, &["--allow-host", "a.test:7000"], script);
        run.ok().stdout_is("2048\n").stderr_has("more than 2048 connections");
    });
}

#[test]
fn a_jail_has_128_look_ups_at_once() {
    as_user_with(
        |setup| {
            setup.replace_file("/etc/resolv.conf", "nameserver 127.0.0.53\noptions timeout:30\n");
            // This setting belongs to the test's network namespace.
            std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
        },
        |host| {
            let silent_server = UdpSocket::bind("127.0.0.53:53").unwrap();
            let script = r#"
import socket, sys, time
resolver = socket.socket(type=socket.SOCK_DGRAM)
for n in range(2000):
    resolver.sendto(b"\0\1\1\0\0\1" + bytes(6) + b"\5n%04d\4test\0\0\1\0\1" % n, ("127.0.0.1", 53))
    time.sleep(0.0005)
print("sent", flush=True)
sys.stdin.read()"#;
            let run = python(host, &["--net", "on"], script).spawn();
            let (mut names, mut query) = (HashSet::new(), [0; 512]);
            while names.len() < 128 {
                silent_server.recv(&mut query).unwrap();
                names.insert(query[13..18].to_vec());
            }
            run.wait_for_stdout("sent");
            silent_server.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
            while silent_server.recv(&mut query).is_ok() {
                names.insert(query[13..18].to_vec());
            }
            assert_eq!(names.len(), 128);
            run.wait().exits(0);
        },
    );
}

#[test]
fn a_report_lists_100_denials() {
    as_user(|host| {
        for names in [100, 3000] {
            let lookups = format!("getent ahostsv4 $(seq -f n%g.test. {names})");
            let (_, report) = capped(host.jailed(&[], lookups)).run_with_report();
            assert_eq!(denials(&report).len(), 100);
            assert_eq!(report["denials"][99]["target"], "n100.test");
        }
    });
}

#[test]
fn a_jails_last_bytes_have_2_seconds() {
    as_user(|host| {
        let _never_reads = TcpListener::bind("127.0.0.1:7000").unwrap();
        let script = r#"
import socket
server = socket.create_connection(("127.0.0.1", 7000), timeout=0.5)
try:
    while True: server.send(bytes(1 << 20))
except TimeoutError: print("full", flush=True)
input()"#;
        let mut run = python(host, &["--host-port", "7000"], script).spawn();
        run.wait_for_stdout("full");
        let began = Instant::now();
        run.send("\n");
        run.wait().exits(0);
        assert!(began.elapsed() >= Duration::from_secs(2));
    });
}
