//! Requests that `--secret` opens, beside direct ones.

use std::io::{self, BufRead, BufReader, Read, Write};

use subjail_tests::internet::{read_head, serve, tls_config};

use crate::measure::{Bench, peak_memory, print_memory, side};
use crate::network::reported;

const SERVICE: &str = "a.test:9443";

/// Answers `GET /N` with N bytes.
fn answer(client: impl Read + Write) -> io::Result<()> {
    let mut client = BufReader::new(client);
    while !client.fill_buf()?.is_empty() {
        let head = read_head(&mut client)?;
        let length: u64 = head[0].split([' ', '/']).nth(2).unwrap().parse().unwrap();
        let mut reply = io::BufWriter::with_capacity(1 << 18, client.get_mut());
        write!(reply, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")?;
        io::copy(&mut io::repeat(b'x').take(length), &mut reply)?;
        reply.flush()?;
    }
    Ok(())
}

pub fn run(bench: &Bench) {
    let tls = tls_config(&bench.host);
    serve(SERVICE, move |client| {
        client.set_nodelay(true)?;
        answer(rustls::StreamOwned::new(
            rustls::ServerConnection::new(tls.clone()).unwrap(),
            client,
        ))
    });
    let host = bench.host.with_env("TOKEN", "made-up-token-0123456789");
    let host = host.with_env("SSL_CERT_FILE", host.path("ca.pem"));
    let fetch = |times: usize, bytes: usize| {
        let urls = format!("-o /dev/null https://{SERVICE}/{bytes} ").repeat(times);
        format!("curl -sSf --oauth2-bearer $TOKEN -w '%{{time_total}}\\n' {urls}")
    };
    let grant = format!("TOKEN@{SERVICE}");
    let jailed = |times, bytes| host.jailed(&["--secret", &grant], fetch(times, bytes));
    for (title, times, bytes) in
        [("a request on an open connection", 200, 100), ("1 GB", 1, 1_000_000_000)]
    {
        let opened = side("with --secret", || reported(&jailed(times, bytes).ok().stdout));
        let direct = side("direct", || reported(&host.sh(fetch(times, bytes)).ok().stdout));
        bench.compare(title, 3, [opened, direct]);
    }
    let megabytes = bench.scaled(5000);
    print_memory(
        "the launcher's peak memory",
        [
            ("50 MB", peak_memory(&jailed(1, 50_000_000))),
            (&format!("{megabytes} MB"), peak_memory(&jailed(1, megabytes * 1_000_000))),
        ],
    );
}
