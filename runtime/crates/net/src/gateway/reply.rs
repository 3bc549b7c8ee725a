//! What a jail gets back: the provider's reply as it arrives, or the gateway's own failure.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::failure::Failure;
use super::limits::{MAX_BODY_BYTES, PROVIDER_TIMEOUT};
use super::meter::Meter;
use super::route::{EventKind, Route, listed_headers};
use super::secrets::Secrets;

type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type Reply = Response<Body>;

/// `failure` in the shape of the provider's own errors.
pub(super) fn report(route: &Route, failure: &Failure) -> Reply {
    let mut reply = route.dialect.failure(failure.status, &failure.message).map(whole);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// The agent cannot say which credential to mend, since it holds none.
fn explain_rejection(route: &Route, secrets: &Secrets, error: Bytes) -> Failure {
    let json: serde_json::Value = serde_json::from_slice(&error).unwrap_or_default();
    let said = json["error"]["message"].as_str().map_or(error, |it| it.to_owned().into());
    let said = String::from_utf8_lossy(&secrets.scrub(said)).into_owned();
    let rejection = &route.provider.rejection;
    Failure::new(StatusCode::UNAUTHORIZED, format!("{rejection} (it said: {said})"))
}

fn reply(status: StatusCode, headers: HeaderMap, body: Body) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    *reply.headers_mut() = headers;
    reply
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// Gives `answer` the provider's reply, and reads that to its end even if the jail does not.
pub(super) async fn pass_on(
    response: Response<Incoming>,
    route: &Route,
    secrets: &Secrets,
    meter: &mut Meter<'_>,
    answer: oneshot::Sender<Reply>,
) {
    let (head, body) = response.into_parts();
    let mut headers = listed_headers(&head.headers, route.dialect.reply_headers());
    headers.values_mut().for_each(|value| secrets.scrub_header(value));
    let is_json = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/json");

    let outcome = if head.status.is_redirection() {
        Err(Failure::refused(format!(
            "the provider answered {}, and a credential follows no redirect; put the new address \
             in your agent's configuration",
            head.status
        )))
    } else if head.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        Err(Failure::refused("the provider compressed its reply, although it was asked not to"))
    } else if head.status == StatusCode::UNAUTHORIZED {
        let failure = collect(body).await.map(|error| explain_rejection(route, secrets, error));
        let mut reply = report(route, &failure.unwrap_or_else(|failure| failure));
        headers.extend(std::mem::take(reply.headers_mut()));
        *reply.headers_mut() = headers;
        return drop(answer.send(reply));
    } else if !head.status.is_success() {
        collect(body).await.map(|error| secrets.scrub(error))
    } else if head.headers.get(CONTENT_TYPE).is_some_and(is_json) {
        collect(body).await.map(|json| scrub_as(meter.read(&json), secrets, json))
    } else {
        let (jail, mut chunks) = mpsc::channel(4);
        let frames = StreamBody::new(stream::poll_fn(move |context| chunks.poll_recv(context)));
        answer.send(reply(head.status, headers, frames.boxed_unsync())).ok();
        return Stream { secrets, meter, jail }.run(body).await;
    };
    let passed = outcome.map(|bytes| reply(head.status, headers, whole(bytes)));
    answer.send(passed.unwrap_or_else(|failure| report(route, &failure))).ok();
}

pub(super) async fn collect(body: Incoming) -> Result<Bytes, Failure> {
    match timeout(PROVIDER_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Failure::of_provider(format!(
            "the provider's reply is above {} MiB",
            MAX_BODY_BYTES >> 20
        ))),
        _ => Err(Failure::of_provider("the provider's reply broke off")),
    }
}

fn scrub_as(kind: EventKind, secrets: &Secrets, bytes: Bytes) -> Bytes {
    match kind {
        EventKind::Preamble | EventKind::Output => secrets.scrub_output(bytes),
        EventKind::ProviderError => secrets.scrub(bytes),
    }
}

/// Server-sent events on their way to a jail. A line is counted before the jail can act on it.
struct Stream<'a, 'b> {
    secrets: &'a Secrets,
    meter: &'a mut Meter<'b>,
    /// Closed once the jail has hung up, or has been disconnected for not reading.
    jail: mpsc::Sender<io::Result<Frame<Bytes>>>,
}

impl Stream<'_, '_> {
    async fn run(mut self, mut body: Incoming) {
        let mut pending = BytesMut::new();
        while pending.len() <= MAX_BODY_BYTES {
            let chunk = match timeout(PROVIDER_TIMEOUT, body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) => return self.pass_lines(pending.freeze()).await,
                Ok(Some(Err(_))) | Err(_) => break,
            };
            pending.extend_from_slice(&chunk);
            if let Some(last) = memchr::memrchr(b'\n', &chunk) {
                let unfinished = chunk.len() - last - 1;
                self.pass_lines(pending.split_to(pending.len() - unfinished).freeze()).await;
            }
        }
        self.send(Err(io::ErrorKind::UnexpectedEof.into())).await;
    }

    async fn pass_lines(&mut self, lines: Bytes) {
        let mut passed = BytesMut::with_capacity(lines.len());
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let kind = line.strip_prefix(b"data:").map(|json| self.meter.read(json));
            let kind = kind.unwrap_or(EventKind::Output);
            passed.extend_from_slice(&scrub_as(kind, self.secrets, lines.slice_ref(line)));
        }
        self.send(Ok(Frame::data(passed.freeze()))).await;
    }

    async fn send(&mut self, frame: io::Result<Frame<Bytes>>) {
        self.jail.send(frame).await.ok();
    }
}
