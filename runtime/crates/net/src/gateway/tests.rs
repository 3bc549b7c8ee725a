//! The gateway's time-outs and its meter. `tests/tests/stress` has its other limits.

use std::sync::{Arc, Mutex};

use hyper::{HeaderMap, Response, StatusCode};
use subjail_base::Tokens;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::meter::Meter;
use super::*;
use crate::still_clock::{ends_after, listener, pass, rest_of, settle, with_still_clock};
use crate::tasks::Scope;

const MINUTE: u64 = 60;
const REQUEST: &str =
    "POST /v1/responses HTTP/1.1\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}";
const STREAM: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {}\n\n";
/// How a chunked reply says that it is whole.
const CLEAN_END: &str = "0\r\n\r\n";

/// A dialect that admits everything, and whose events are single words.
struct Words;

impl Dialect for Words {
    fn endpoints(&self) -> &'static [Endpoint] {
        const { &[Endpoint::new("/responses", Purpose::Model)] }
    }

    fn admit(&self, _: &ModelRequest) -> Result<HeaderMap, Refused> {
        Ok(HeaderMap::new())
    }

    fn reply_headers(&self) -> &'static [&'static str] {
        &[]
    }

    fn read_event(&self, word: &[u8], usage: &mut Tokens) -> Reading {
        let kind = match word {
            b"start" => EventKind::Preamble,
            b"fail" => EventKind::ProviderError,
            _ => EventKind::Output,
        };
        usage.input_tokens = if word == b"done" { 9 } else { usage.input_tokens };
        Reading { kind, has_final_usage: word == b"done" }
    }

    fn failure(&self, status: StatusCode, _: &str) -> Response<Bytes> {
        Response::builder().status(status).body(Bytes::new()).unwrap()
    }
}

#[test]
fn stated_usage_is_charged_once_and_else_the_size_unless_the_provider_gave_up_first() {
    for (events, is_finished, charged) in [
        ("start done done", true, &[9][..]),
        ("start fail", true, &[]),
        ("start sixteen-letters!", true, &[1004]),
        ("start", false, &[1000]),
    ] {
        let account = Mutex::new(Vec::new());
        let mut meter = Meter::new(Some(&account), &Words, 4000);
        for event in events.split(' ') {
            meter.read(event.as_bytes());
        }
        if is_finished {
            meter.finish()
        } else {
            drop(meter)
        }
        assert_eq!(account.into_inner().unwrap(), charged, "{events}");
    }
}

/// A jail's connection to a new gateway, on which it has `sent` this, and the gateway's provider.
async fn connect(scope: &Scope, sent: &str) -> (TcpStream, TcpListener) {
    let ((upstream, its_address), (gateway, address)) = (listener().await, listener().await);
    let authorities = Authorities { variable: "", file: None };
    let provider = Provider::new(&format!("http://{its_address}/"), &[], authorities).unwrap();
    let route = Route { prefix: "/v1", provider: provider.into(), dialect: Arc::new(Words) };
    Gateway::serve(scope, gateway.into_std().unwrap().into(), vec![route], "", false).unwrap();
    let mut jail = TcpStream::connect(address).await.unwrap();
    jail.write_all(sent.as_bytes()).await.unwrap();
    (jail, upstream)
}

/// The jail's and the provider's ends of a request, to which the provider has `said` this so far.
async fn exchange(scope: &Scope, said: &str) -> (TcpStream, TcpStream) {
    let (jail, upstream) = connect(scope, REQUEST).await;
    let (mut provider, _) = upstream.accept().await.unwrap();
    while provider.read_u8().await.unwrap() != b'}' {}
    provider.write_all(said.as_bytes()).await.unwrap();
    (jail, provider)
}

/// Streams until every buffer on the way to the jail is full.
async fn flood(provider: &TcpStream) {
    let line = format!(":{}\n", "x".repeat(16 << 10));
    while provider.try_write(line.as_bytes()).is_ok() {
        while provider.try_write(line.as_bytes()).is_ok() {}
        settle().await;
    }
}

#[test]
fn a_silent_jail_has_2_minutes() {
    with_still_clock(async |scope| {
        for (sent, answer) in [
            ("", ""),
            ("POST /v1/responses HTTP/1.1\r\n", ""),
            (REQUEST.trim_end_matches('}'), "HTTP/1.1 408"),
            ("GET /kept-alive HTTP/1.1\r\n\r\n", "HTTP/1.1 404"),
        ] {
            let (mut jail, _provider) = connect(&scope, sent).await;
            let heard = ends_after(2 * MINUTE, rest_of(&mut jail)).await;
            assert!(heard.starts_with(answer), "{sent:?} got {heard:?}");
        }
    });
}

#[test]
fn a_jail_that_does_not_read_has_2_minutes_and_then_sees_no_clean_end() {
    with_still_clock(async |scope| {
        for (seconds, is_whole) in [(2 * MINUTE - 1, true), (2 * MINUTE + 1, false)] {
            let (mut jail, provider) = exchange(&scope, STREAM).await;
            flood(&provider).await;
            pass(seconds).await;
            drop(provider);
            assert_eq!(rest_of(&mut jail).await.ends_with(CLEAN_END), is_whole, "{seconds} s");
        }
    });
}

#[test]
fn a_silent_provider_has_30_minutes() {
    with_still_clock(async |scope| {
        let json = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{";
        for (said, status) in [("", 502), (json, 502), (STREAM, 200)] {
            let (mut jail, _provider) = exchange(&scope, said).await;
            let heard = ends_after(30 * MINUTE, rest_of(&mut jail)).await;
            assert!(heard.starts_with(&format!("HTTP/1.1 {status}")), "{heard}");
            assert!(!heard.ends_with(CLEAN_END), "{heard}");
        }
    });
}
