//! Raw TCP through the relay, `--host-port` and `--publish`, and the limit on connections.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use subjail_tests::internet::{denials, serve, with_internet};
use subjail_tests::{as_user, wait_until};

const GRANT: [&str; 2] = ["--allow-host", "a.test:7000"];

fn python(script: &str) -> String {
    format!("python3 - <<'END'\nimport socket\n{script}\nEND")
}

#[test]
fn a_server_may_speak_first_and_answer_after_a_half_close() {
    with_internet(|host, _| {
        serve("[::]:7000", |mut client| {
            client.write_all(b"hello\n")?;
            let mut received = Vec::new();
            io::copy(&mut client, &mut received)?;
            client.write_all(&received)
        });
        let script = python(
            "import random
server = socket.create_connection(('a.test', 7000))
assert server.recv(6) == b'hello\\n'
data = random.Random(1).randbytes(30_000_000)
server.sendall(data)
server.shutdown(socket.SHUT_WR)
assert server.makefile('rb').read() == data",
        );
        host.jailed(&GRANT, script).ok();
    });
}

#[test]
fn a_closed_port_is_a_reset_and_no_denial() {
    with_internet(|host, _| {
        let script = python("socket.create_connection(('a.test', 7000)).recv(1)");
        let (output, report) = host.jailed(&GRANT, script).run_with_report();
        output.stderr_has("ConnectionResetError");
        assert_eq!(denials(&report), [""; 0]);
    });
}

#[test]
fn udp_is_not_carried() {
    with_internet(|host, _| {
        let server = UdpSocket::bind("203.0.113.5:7000").unwrap();
        let send = |text: &str| {
            python(&format!(
                "socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('a.test', 7000))"
            ))
        };
        host.jailed(&["--net", "on"], send("j")).ok();
        host.sh(send("h")).ok();
        let mut first = [0];
        server.recv(&mut first).unwrap();
        assert_eq!(&first, b"h");
    });
}

#[test]
fn a_jails_own_servers_stay_its_own_with_the_network_on() {
    with_internet(|host, _| {
        let script = python(
            "own = socket.create_server(('::', 8080), family=socket.AF_INET6, dualstack_ipv6=True)
for name in ['localhost', '::1', socket.gethostname(), '198.18.0.1']:
    socket.create_connection((name, 8080)).send(b'x')
    assert own.accept()[0].recv(1) == b'x'",
        );
        host.jailed(&["--net", "on"], script + "\ncurl -sS a.test:8080/where")
            .ok()
            .stdout_is("203.0.113.5\n");
    });
}

#[test]
fn host_port_opens_that_port_of_the_hosts_loopback_alone() {
    with_internet(|host, _| {
        let fetch = "curl -sS 127.0.0.1:8080/where localhost:8080/where 127.0.0.1:80/where";
        assert_eq!(host.sh(fetch).ok().stdout.lines().count(), 3);
        for flags in [["--host-port", "8080"], ["--allow-host", "localhost:8080"]] {
            assert_eq!(host.jailed(&flags, fetch).exits(7).stdout.lines().count(), 2);
        }
        // A service on either loopback address answers at both.
        serve("[::1]:1023", |mut client| client.write_all(b"six"));
        let read = "bash -c 'cat < /dev/tcp/127.0.0.1/1023'";
        host.jailed(&["--host-port", "1023", "--net", "on"], read).ok().stdout_is("six");
    });
}

#[test]
fn a_host_port_is_the_same_grant_in_either_spelling() {
    with_internet(|host, _| {
        let spellings = ["--host-port=8080", "--allow-host=localhost:8080"];
        for child in spellings {
            let nested = format!("subjail run {child} -- curl -sS 127.0.0.1:8080/where");
            for parent in spellings {
                host.jailed(&[parent], &nested).ok().stdout_is("127.0.0.1\n");
            }
            host.jailed(&["--net=on"], &nested).exits(125).stderr_has("--host-port `8080`");
        }
        host.jailed(&["--parent=read-only", spellings[1]], "curl -sS localhost:8080/where").ok();
    });
}

#[test]
fn publish_offers_a_jails_server_on_the_hosts_loopback_until_the_run_ends() {
    as_user(|host| {
        for (address, family) in [("127.0.0.1", "AF_INET"), ("::1", "AF_INET6")] {
            let script = python(&format!(
                "own = socket.create_server(('{address}', 7000), family=socket.{family})
print('up', flush=True)
for _ in range(2):
    own.accept()[0].sendall(b'jailed')"
            ));
            let run = host.jailed(&["--publish", "7000"], script).spawn();
            run.wait_for_stdout("up");
            assert!(TcpStream::connect("127.0.0.2:7000").is_err(), "only one address is bound");
            for from in ["127.0.0.1:7000", "[::1]:7000"] {
                assert_eq!(
                    io::read_to_string(TcpStream::connect(from).unwrap()).unwrap(),
                    "jailed"
                );
            }
            run.wait().exits(0);
            wait_until("the port is closed", || TcpStream::connect("127.0.0.1:7000").is_err());
        }
    });
}

#[test]
fn a_port_that_cannot_be_published_stops_the_launch() {
    as_user(|host| {
        let _taken = TcpListener::bind("127.0.0.1:7000").unwrap();
        let output = host.jailed(&["--publish", "7000"], "echo ran").exits(125);
        output.stdout_is("").stderr_has("port 7000").stderr_has("publish another");
        let both = ["--publish", "7001", "--host-port", "7001"];
        host.jailed(&both, "true").exits(125).stderr_has("--host-port 7001");
    });
}

#[test]
fn a_jail_at_its_connection_limit_holds_up_no_other() {
    with_internet(|host, _| {
        serve("[::]:7000", |mut client| {
            client.write_all(b"x")?;
            io::copy(&mut client, &mut io::sink()).map(drop)
        });
        host.write(
            "hog.py",
            "import socket, subprocess
held = []
try:
    while len(held) < 300:
        held.append(socket.create_connection(('a.test', 7000)))
        held[-1].recv(1)
except ConnectionResetError:
    print(len(held) >= 256, flush=True)
subprocess.run('subjail run --allow-host a.test -- curl -sS a.test/where', shell=True)",
        );
        // The limit follows the launcher's descriptors, which keeps this test small.
        let run =
            host.jailed(&["--net", "on"], "python3 hog.py").under(&["prlimit", "--nofile=1024"]);
        run.ok().stdout_is("True\n203.0.113.5\n").stderr_has("more than 256 connections");
    });
}
