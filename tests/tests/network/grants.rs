//! A jail reaches the hosts that it was granted, and no others.

use std::io::{Read, Write};
use std::net::TcpStream;

use subjail_tests::internet::{denials, join, serve, serve_proxy, with_internet};
use subjail_tests::{TestHost, as_user};

const CURL: &str = "curl -gsS --cacert ca.pem";

/// Fetches `url` outside and in a jail, where it must fail. Gives the jail's denials.
fn refused(host: &TestHost, flags: &[&str], url: &str) -> Vec<String> {
    host.sh(format!("{CURL} {url}/where")).ok();
    let (output, report) = host.jailed(flags, format!("{CURL} {url}/where")).run_with_report();
    assert!(output.stderr.starts_with("curl: ("), "{url} was reached: {}", output.stdout);
    denials(&report)
}

fn reached(host: &TestHost, flags: &[&str], url: &str) -> String {
    host.jailed(flags, format!("{CURL} {url}/where")).ok().stderr_is("").stdout.trim().to_owned()
}

#[test]
fn with_no_grant_nothing_is_looked_up_and_the_summary_names_the_flag() {
    with_internet(|host, internet| {
        let output = host.jailed(&[], "curl -sS http://a.test; curl -sS https://pypi.org").exits(6);
        output.stderr_has("`--allow-host a.test`").stderr_has("`--allow-host @pypi`");
        assert_eq!(internet.lookups.take(), [""; 0]);
        assert_eq!(refused(host, &[], "http://203.0.113.5"), [""; 0]);
    });
}

#[test]
fn a_refused_name_is_reported_with_its_port_if_the_command_line_has_that() {
    with_internet(|host, _| {
        assert_eq!(refused(host, &[], "https://a.test"), ["a.test:443 --allow-host a.test"]);
        assert_eq!(refused(host, &[], "a.test:8080"), ["a.test:8080 --allow-host a.test:8080"]);
        assert_eq!(refused(host, &[], "a.test"), ["a.test --allow-host a.test"]);
    });
}

#[test]
fn an_exact_grant_covers_its_name_in_any_spelling_on_ports_80_and_443() {
    with_internet(|host, _| {
        let grant = ["--allow-host", "A.Test."];
        for url in ["http://a.test", "https://a.test", "https://A.TEST."] {
            assert_eq!(reached(host, &grant, url), "203.0.113.5");
        }
        assert_eq!(
            refused(host, &grant, "http://a.test:8080"),
            ["a.test:8080 --allow-host a.test:8080"]
        );
        assert_eq!(reached(host, &["--allow-host", "listed.test"], "listed.test"), "203.0.113.6");
        assert_eq!(reached(host, &["--allow-host", "six.test"], "six.test"), "2001:db8::5");
    });
}

#[test]
fn a_name_that_is_not_granted_is_never_looked_up_outside() {
    with_internet(|host, internet| {
        let names = "x.wild.test wild.test notwild.test B.TEST. x.wild.test.b.test x.a.test";
        let script = format!("for name in {names}; do {CURL} $name/where; done; true");
        let flags = ["--allow-host", "*.wild.test", "--allow-host", "a.test"];
        let (output, report) = host.jailed(&flags, script).run_with_report();
        output.stdout_is("203.0.113.5\n");
        assert_eq!(denials(&report).len(), 5);
        let mut looked_up = internet.lookups.take();
        looked_up.dedup();
        assert_eq!(looked_up, ["x.wild.test"]);
    });
}

#[test]
fn an_address_needs_a_grant_of_its_own() {
    with_internet(|host, _| {
        let by_name = ["--allow-host", "a.test", "--allow-host", "six.test"];
        for url in ["203.0.113.5", "[::ffff:203.0.113.5]", "3405803781"] {
            assert_eq!(refused(host, &by_name, url), ["203.0.113.5:80 --allow-host 203.0.113.5"]);
        }
        let denied = refused(host, &by_name, "[2001:db8::5]");
        assert_eq!(denied, ["[2001:db8::5]:80 --allow-host '[2001:db8::5]'"]);
        assert_eq!(reached(host, &["--allow-host", "203.0.113.5"], "203.0.113.5"), "203.0.113.5");
        let six = "[2001:db8::5]:8080";
        assert_eq!(reached(host, &["--allow-host", six], six), "2001:db8::5");
    });
}

#[test]
fn a_wildcard_and_net_on_never_lead_inward() {
    with_internet(|host, _| {
        for flags in [["--allow-host", "*.wild.test"], ["--net", "on"]] {
            for name in ["loopback", "private", "link-local", "own", "mapped"] {
                let name = format!("{name}.wild.test");
                assert_eq!(refused(host, &flags, &name), [format!("{name} --allow-host {name}")]);
            }
            assert_eq!(reached(host, &flags, "mixed.wild.test"), "203.0.113.5");
        }
        for address in ["10.0.0.5", "169.254.7.7", "198.51.100.9", "127.0.0.1", "[::1]", "0.0.0.0"]
        {
            refused(host, &["--net", "on"], address);
        }
        let exact = ["--allow-host", "private.wild.test"];
        assert_eq!(reached(host, &exact, "private.wild.test"), "10.0.0.5");
    });
}

#[test]
fn a_name_that_resolved_through_an_exact_grant_is_checked_again_on_other_ports() {
    with_internet(|host, _| {
        let flags = ["--net", "on", "--allow-host", "private.wild.test:8080"];
        let denied = refused(host, &flags, "private.wild.test");
        assert_eq!(denied, ["private.wild.test:80 --allow-host private.wild.test"]);
    });
}

#[test]
fn net_on_reaches_every_public_host_and_port() {
    with_internet(|host, _| {
        for url in ["https://b.test", "a.test:8080", "203.0.113.5"] {
            assert_eq!(reached(host, &["--net", "on"], url), "203.0.113.5");
        }
        assert_eq!(reached(host, &["--net", "on"], "[2001:db8::5]"), "2001:db8::5");
        let (output, report) = host.jailed(&["--net", "on"], "curl missing.test").run_with_report();
        output.exits(6);
        assert_eq!(denials(&report), [""; 0]);
    });
}

#[test]
fn a_handshake_for_another_server_name_is_refused() {
    with_internet(|host, _| {
        let fronted = "--connect-to b.test:443:a.test:443 https://b.test";
        let denied = refused(host, &["--allow-host", "a.test"], fronted);
        assert_eq!(denied, ["b.test:443 --allow-host b.test"]);
    });
}

#[test]
fn a_handshake_in_tiny_records_is_still_read() {
    with_internet(|host, _| {
        host.write(
            "hello.py",
            r#"
import socket, ssl, sys
sent = ssl.MemoryBIO()
try:
    ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, False, sys.argv[1]).do_handshake()
except ssl.SSLWantReadError:
    hello = sent.read()
server = socket.create_connection(("a.test", 443))
for at in range(5, len(hello), 7):
    part = hello[at:at + 7]
    server.sendall(hello[:3] + bytes([0, len(part)]) + part)
assert server.recv(1) == b"\x16"
"#,
        );
        let grant = ["--allow-host", "a.test"];
        host.jailed(&grant, "python3 hello.py a.test").ok();
        host.jailed(&grant, "python3 hello.py b.test").exits(1).stderr_has("b.test:443");
    });
}

#[test]
fn the_relay_goes_through_the_users_proxy() {
    with_internet(|host, internet| {
        let proxy = serve_proxy("203.0.113.9:443");
        let host = host.with_env("HTTPS_PROXY", "http://me:made-up@127.0.0.1:3128");
        let exact = ["--allow-host", "a.test"];
        assert_eq!(reached(&host, &exact, "https://a.test"), "203.0.113.9");
        assert_eq!(proxy.take(), ["a.test:443 Basic bWU6bWFkZS11cA=="]);
        assert_eq!(internet.lookups.take(), [""; 0], "the proxy resolves an exact grant");

        assert_eq!(reached(&host, &["--net", "on"], "https://a.test"), "203.0.113.9");
        assert!(proxy.take()[0].starts_with("203.0.113.5:443 "), "the address that was checked");
        for name in ["private.wild.test", "missing.test"] {
            host.jailed(&["--net", "on"], format!("curl https://{name}")).exits(6).stderr_has(name);
        }
        let direct = host.with_env("NO_PROXY", "localhost, .test");
        assert_eq!(reached(&direct, &exact, "https://a.test"), "203.0.113.5");
        assert_eq!(proxy.take(), [""; 0]);
        host.jailed(&exact, "env").ok().lacks("made-up");
    });
}

#[test]
fn a_socks_proxy_works_and_a_failing_proxy_is_named() {
    with_internet(|host, _| {
        serve("127.0.0.1:1080", |mut client| {
            client.read_exact(&mut [0; 3])?;
            client.write_all(&[5, 0])?;
            let mut request = [0; 13];
            client.read_exact(&mut request)?;
            assert_eq!(&request[5..], b"a.test\x01\xbb");
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            join(&client, &TcpStream::connect("203.0.113.9:443")?);
            Ok(())
        });
        let grant = ["--allow-host", "a.test"];
        let socks = host.with_env("ALL_PROXY", "socks5h://127.0.0.1:1080");
        assert_eq!(reached(&socks, &grant, "https://a.test"), "203.0.113.9");

        let down = host.with_env("HTTPS_PROXY", "http://me:made-up@127.0.0.1:3128");
        let output = down.jailed(&grant, "! curl -sS https://a.test").ok();
        output.stderr_has("the proxy http://127.0.0.1:3128/ failed").lacks("made-up");
    });
}

#[test]
fn a_nested_jail_has_only_its_own_grants() {
    with_internet(|host, _| {
        let nested = |flags| format!("subjail run {flags} -- {CURL} a.test/where");
        let on = ["--net", "on"];
        host.jailed(&on, nested("--allow-host a.test")).ok().stdout_is("203.0.113.5\n");
        host.jailed(&on, nested("")).exits(6);
        let inward = "subjail run --allow-host private.wild.test -- curl private.wild.test";
        host.jailed(&on, inward).exits(6);
    });
}

#[test]
fn a_bad_grant_is_refused_with_its_fix() {
    as_user(|host| {
        for (grant, fix) in [
            ("https://a.test:8443/x", "`a.test:8443`"),
            ("@rust", "@crates"),
            ("*", "--net on"),
            ("127.1", "example.com"),
            ("a.test:0", "example.com:8443"),
        ] {
            host.jailed(&["--allow-host", grant], "true")
                .exits(125)
                .stderr_has(grant)
                .stderr_has(fix);
        }
    });
}
