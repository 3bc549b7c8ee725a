//! The model gateway. Its time-outs have unit tests.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use subjail_tests::internet::{header, read_request, respond, serve};
use subjail_tests::{ScriptedModel, TestHost, as_user, wait_until};

use super::{MIB, capped};

/// Defines `post ORDER FILE`, which prints the status, curl's exit code and the size of the reply.
const POST: &str = r#"url=$(grep -o 'http://[^"]*' "$CODEX_HOME/config.toml")/responses
post() { curl -s -o /dev/null -w '%{http_code} %{exitcode} %{size_download}\n' -X POST -H "X-Codex-Order: $1" -T $2 $url; }"#;

/// A provider that gives each `post` to `obey`, and what Codex itself asks to the scripted model.
fn with_provider(
    host: &TestHost,
    obey: impl Fn(&str, TcpStream) -> io::Result<()> + Clone + Send + 'static,
) -> (TestHost, ScriptedModel) {
    let (host, model) = host.with_codex();
    host.configure_codex("model_providers.scripted.base_url = 'http://127.0.0.1:7000/v1'");
    let address = model.address();
    serve("127.0.0.1:7000", move |mut gateway| {
        let (head, body) = read_request(&gateway)?;
        if let Some(order) = header(&head, "x-codex-order") {
            return obey(order, gateway);
        }
        let mut model = TcpStream::connect(address)?;
        write!(model, "{}\r\nConnection: close\r\n\r\n{body}", head.join("\r\n"))?;
        io::copy(&mut model, &mut gateway).map(drop)
    });
    (host, model)
}

/// What `script` prints in a Codex child's jail.
fn in_codex_jail(host: &TestHost, script: &str) -> String {
    host.write_script("script", &format!("{{ {script}; }} > printed"));
    capped(host.subjail(["codex", "run", "-w", "--apply", "-t", "RUN: ./script\nSAY: done"])).ok();
    host.read("printed")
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
        assert_eq!(in_codex_jail(&host, script), "200 431 200 400 ");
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
print(len(held))"#;
        host.write("hold.py", script);
        let held = in_codex_jail(&host, "python3 hold.py");
        // Codex may keep one of its own.
        assert!(["63", "64"].contains(&held.trim()), "{held} were held");
    });
}

/// Sends `count` requests of `size` bytes at once, of which `expected` must be under way together.
fn are_under_way(count: usize, size: usize, expected: usize) {
    as_user(|host| {
        let [under_way, peak] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let most = peak.clone();
        let (host, _model) = with_provider(host, move |_, gateway| {
            most.fetch_max(under_way.fetch_add(1, SeqCst) + 1, SeqCst);
            wait_until("the gateway lets enough through", || most.load(SeqCst) >= expected);
            // Time for one too many to show.
            std::thread::sleep(Duration::from_millis(300));
            under_way.fetch_sub(1, SeqCst);
            respond(gateway, "200 OK", "application/json", b"{}")
        });
        host.write("request", format!(r#"{{"user":"{}"}}"#, "x".repeat(size - 11)));
        let script = format!("{POST}\nfor _ in $(seq {count}); do post hold request & done; wait");
        assert_eq!(in_codex_jail(&host, &script), "200 0 2\n".repeat(count));
        assert_eq!(peak.load(SeqCst), expected);
    });
}

#[test]
fn a_jail_has_16_requests_under_way() {
    are_under_way(60, 100, 16);
}

#[test]
fn requests_under_way_have_128_mib_together() {
    are_under_way(12, 32 * MIB, 4);
}

#[test]
fn an_event_or_a_reply_that_is_not_streamed_has_64_mib() {
    as_user(|host| {
        let (host, _model) = with_provider(host, |order, mut gateway| {
            let (kind, mebibytes) = order.split_once(',').unwrap();
            write!(gateway, "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n\r\n")?;
            let piece = vec![b'x'; MIB];
            (1..mebibytes.parse().unwrap()).try_for_each(|_: u32| gateway.write_all(&piece))?;
            gateway.write_all(&piece[1..])?;
            gateway.write_all(b"\n")
        });
        host.write("request", "{}");
        let orders = "{text/event-stream,application/json},{64,100000}";
        let script = format!(
            "{POST}\nfor order in $(bash -c 'echo {orders}'); do post $order request; done"
        );
        let printed = in_codex_jail(&host, &script);
        let lines: Vec<_> = printed.lines().collect();
        let whole = format!("200 0 {}", 64 * MIB);
        // curl's code for a reply that breaks off is 18.
        assert_eq!(lines[..3], [&whole, "200 18 0", &whole]);
        assert!(lines[3].starts_with("502 0 "), "{printed}");
    });
}
