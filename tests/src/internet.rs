//! A small internet in a test's own network namespace: names, web servers and a proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use crate::{Setup, TestHost, as_user_with};

/// What each name resolves to. `public` is 203.0.113.5, which is routed here but is not the host's.
const ZONE: &[(&str, &str)] = &[
    ("loopback.wild.test", "127.0.0.1"),
    ("private.wild.test", "10.0.0.5"),
    ("link-local.wild.test", "169.254.7.7"),
    ("own.wild.test", "198.51.100.9"),
    ("mapped.wild.test", "::ffff:127.0.0.1"),
    ("mixed.wild.test", "127.0.0.1"),
    ("mixed.wild.test", "203.0.113.5"),
    ("six.test", "2001:db8::5"),
];
const CERTIFIED_NAMES: &[&str] = &[
    "a.test",
    "b.test",
    "pypi.org",
    "registry.npmjs.org",
    "index.crates.io",
    "static.crates.io",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "us.chatgpt.com",
];

/// What a server has seen, in order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn push(&self, entry: impl Into<String>) {
        self.0.lock().unwrap().push(entry.into());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub struct Internet {
    /// The names that the name server was asked for.
    pub lookups: Log,
    /// The paths asked of the web server, which serves `/srv/outside` on ports 80, 443 and 8080
    /// of every address. `/where` answers with the address that was connected to.
    pub requests: Log,
}

/// Runs `body` with the servers started. `ca.pem` in the workspace certifies them.
pub fn with_internet(body: impl FnOnce(&TestHost, &Internet)) {
    as_user_with(set_up, |host| {
        let internet = Internet { lookups: serve_names(), requests: serve_web(host) };
        body(host, &internet);
    });
}

fn set_up(setup: &Setup) {
    for range in ["203.0.113.0/24", "2001:db8::/64", "10.0.0.0/24", "169.254.7.0/24"] {
        setup.command("ip", ["route", "add", "local", range, "dev", "lo"]).ok();
    }
    setup.add_address("198.51.100.9/32");
    setup.replace_file("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    setup.replace_file("/etc/hosts", "127.0.0.1 localhost\n203.0.113.6 listed.test\n");
    // This setting belongs to the test's network namespace.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
}

/// Each denial of a report, as `TARGET FLAG`.
pub fn denials(report: &Value) -> Vec<String> {
    let describe = |it: &Value| {
        let text = |field: &str| it[field].as_str().unwrap_or("-").to_owned();
        format!("{} {}", text("target"), text("flag"))
    };
    report["denials"].as_array().unwrap().iter().map(describe).collect()
}

/// Gives each connection to `address` a thread.
pub fn serve(address: &str, handle: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) {
    let listener = TcpListener::bind(address).unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(client));
        }
    });
}

/// An HTTP request's lines, up to the empty one.
pub fn read_head(client: &mut impl BufRead) -> io::Result<Vec<String>> {
    let lines = client.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    if head.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(head) }
}

/// Reads one whole HTTP request: its head and its body.
pub fn read_request(client: impl Read) -> io::Result<(Vec<String>, String)> {
    let mut client = BufReader::new(client);
    let head = read_head(&mut client)?;
    let length = header(&head, "content-length").map_or(0, |length| length.parse().unwrap());
    Ok((head, io::read_to_string(client.take(length))?))
}

pub fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    let mut fields = head.iter().filter_map(|line| line.split_once(": "));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

pub fn respond(mut client: impl Write, status: &str, kind: &str, body: &[u8]) -> io::Result<()> {
    let fields = format!("Content-Type: {kind}\r\nContent-Length: {}", body.len());
    write!(client, "HTTP/1.1 {status}\r\n{fields}\r\nConnection: close\r\n\r\n")?;
    client.write_all(body)?;
    client.flush()
}

/// Copies both ways until both sides have closed.
pub fn join(one: &TcpStream, other: &TcpStream) {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)).ok();
    };
    thread::scope(|threads| {
        threads.spawn(|| copy(one, other));
        copy(other, one);
    });
}

/// A `CONNECT` proxy on 127.0.0.1:3128 that takes every target to `leads_to`. Its log has each
/// target, and the login if there is one.
pub fn serve_proxy(leads_to: &str) -> Log {
    let (log, leads_to) = (Log::default(), leads_to.to_owned());
    let seen = log.clone();
    serve("127.0.0.1:3128", move |mut client| {
        let (head, _) = read_request(&client)?;
        let target = head[0].split(' ').nth(1).unwrap();
        let login = header(&head, "proxy-authorization").unwrap_or_default();
        seen.push(format!("{target} {login}").trim());
        let server = TcpStream::connect(&leads_to)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        join(&client, &server);
        Ok(())
    });
    log
}

fn serve_names() -> Log {
    let (log, socket) = (Log::default(), UdpSocket::bind("127.0.0.53:53").unwrap());
    let seen = log.clone();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let (name, reply) = answer(&query);
            seen.push(name);
            socket.send_to(&reply, client).unwrap();
        }
    });
    log
}

/// The name in a DNS query, and the reply. Names that start with `missing` do not exist.
fn answer(query: &[u8]) -> (String, Vec<u8>) {
    let (mut labels, mut at) = (Vec::new(), 12);
    while query[at] != 0 {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..query[at].into()]).to_lowercase());
        at += 1 + usize::from(query[at]);
    }
    let (name, kind) = (labels.join("."), query[at + 2]);
    let mut addresses: Vec<_> = ZONE.iter().filter(|it| it.0 == name).map(|it| it.1).collect();
    let is_missing = name.starts_with("missing");
    if addresses.is_empty() && !is_missing {
        addresses.push("203.0.113.5");
    }
    let record = |address: &str| {
        let data = match (address.parse().unwrap(), kind) {
            (IpAddr::V4(address), 1) => address.octets().to_vec(),
            (IpAddr::V6(address), 28) => address.octets().to_vec(),
            _ => return None,
        };
        Some([&[0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, data.len() as u8], &data[..]].concat())
    };
    let records: Vec<_> = addresses.into_iter().filter_map(record).collect();
    let flags = [0x81, if is_missing { 0x83 } else { 0x80 }];
    let counts = [0, 1, 0, records.len() as u8, 0, 0, 0, 0];
    (name, [&query[..2], &flags, &counts, &query[12..at + 5], &records.concat()].concat())
}

fn serve_web(host: &TestHost) -> Log {
    let log = Log::default();
    for address in ["[::]:80", "[::]:8080"] {
        let log = log.clone();
        serve(address, move |client| serve_file(&client, client.local_addr()?.ip(), &log));
    }
    let (tls, seen) = (tls_config(host), log.clone());
    serve("[::]:443", move |client| {
        let address = client.local_addr()?.ip();
        let session = rustls::ServerConnection::new(tls.clone()).unwrap();
        serve_file(rustls::StreamOwned::new(session, client), address, &seen)
    });
    log
}

fn serve_file(mut client: impl Read + Write, address: IpAddr, log: &Log) -> io::Result<()> {
    let (head, _) = read_request(&mut client)?;
    let path = head[0].split([' ', '?']).nth(1).unwrap();
    log.push(path);
    let index = if path.ends_with('/') { "index.html" } else { "" };
    let found = match path {
        "/where" => Ok(format!("{}\n", address.to_canonical()).into_bytes()),
        _ => fs::read(format!("/srv/outside{path}{index}")),
    };
    match found {
        Ok(file) if index.is_empty() => respond(client, "200 OK", "text/plain", &file),
        Ok(page) => respond(client, "200 OK", "text/html", &page),
        Err(_) => respond(client, "404 Not Found", "text/plain", b""),
    }
}

/// For a server of any certified name. The first call writes `ca.pem`.
pub fn tls_config(host: &TestHost) -> Arc<rustls::ServerConfig> {
    static CONFIG: OnceLock<Arc<rustls::ServerConfig>> = OnceLock::new();
    CONFIG.get_or_init(|| certify(host)).clone()
}

fn certify(host: &TestHost) -> Arc<rustls::ServerConfig> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    host.write("ca.pem", authority.pem());

    let names: Vec<_> = CERTIFIED_NAMES.iter().map(ToString::to_string).collect();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    #[expect(deprecated, reason = "the one provider that the project builds")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let key = key.serialize_der().try_into().unwrap();
    Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap())
}
