//! Reads the server name from the start of a connection, without opening it.

use std::io;

use rustls::server::Acceptor;
use subjail_policy::Host;
use tokio::net::TcpStream;

const MAX_HELLO_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Opening {
    /// Another protocol, or TLS that names no server.
    Nameless,
    Names(Host),
    /// TLS whose server name cannot be told.
    Unreadable,
}

/// Reads from `client` until it is clear how the connection opens. Returns what was read, too.
pub(super) async fn read_opening(client: &TcpStream, port: u16) -> io::Result<(Opening, Vec<u8>)> {
    let mut bytes = Vec::new();
    let mut hello = None;
    let mut fed = 0;
    loop {
        client.readable().await?;
        bytes.reserve(4096);
        match client.try_read_buf(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            Ok(0) if hello.is_some() => return Ok((Opening::Unreadable, bytes)),
            Ok(0) => return Ok((Opening::Nameless, bytes)),
            read => read?,
        };
        // A record's type, then its major version, which some HTTPS servers do not look at.
        match bytes[..] {
            [20..=23] => continue,
            [20..=23, major, ..] if major == 3 || port == 443 => {}
            _ => return Ok((Opening::Nameless, bytes)),
        }
        if let Some(opening) = feed(hello.get_or_insert_with(Box::default), &bytes[fed..]) {
            return Ok((opening, bytes));
        }
        fed = bytes.len();
        if fed > MAX_HELLO_BYTES {
            return Ok((Opening::Unreadable, bytes));
        }
    }
}

/// `None` while the hello is incomplete.
fn feed(hello: &mut Acceptor, mut bytes: &[u8]) -> Option<Opening> {
    while !bytes.is_empty() {
        if !matches!(hello.read_tls(&mut bytes), Ok(1..)) {
            return Some(Opening::Unreadable);
        }
        match hello.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                return Some(match accepted.client_hello().server_name() {
                    Some(name) => name.parse().map_or(Opening::Unreadable, Opening::Names),
                    None => Opening::Nameless,
                });
            }
            Err(_) => return Some(Opening::Unreadable),
        }
    }
    None
}
