//! HTTP and server-sent events.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::conversation::Conversation;
use crate::script::{Answer, Ending, Part, next_answer};
use crate::{Request, Shared, TOKENS_PER_ANSWER, items};

type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;
type Events = mpsc::UnboundedSender<io::Result<Frame<Bytes>>>;

pub async fn serve(listener: TcpListener, state: Shared) {
    loop {
        let Ok((connection, _)) = listener.accept().await else { continue };
        let _ = connection.set_nodelay(true);
        let state = Arc::clone(&state);
        let service = service_fn(move |request| respond(request, Arc::clone(&state)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
    }
}

async fn respond(request: hyper::Request<Incoming>, state: Shared) -> hyper::Result<Response> {
    let (head, body) = request.into_parts();
    let request = Request {
        method: head.method.to_string(),
        path: head.uri.to_string(),
        headers: head.headers,
        body: body.collect().await?.to_bytes(),
    };
    state.send_modify(|state| state.requests.iter_mut().for_each(|all| all.push(request.clone())));
    let key = state.borrow().key.clone();
    let Answer { headers, parts, ending } = match answer(&request, key) {
        Ok(answer) => answer,
        Err((status, message)) => return Ok(plain(status, error_body(&message))),
    };
    let (events, mut receiver) = mpsc::unbounded_channel();
    let mut response = if let Ending::Http(status, mut body) = ending {
        play(parts, &events, &state).await;
        if body.is_empty() {
            body = error_body(&format!("scripted {}", status.as_u16()));
        }
        plain(status, body)
    } else {
        tokio::spawn(stream_answer(parts, ending, events, state));
        let frames = stream::poll_fn(move |context| receiver.poll_recv(context));
        typed("text/event-stream", StreamBody::new(frames).boxed_unsync())
    };
    response.headers_mut().extend(headers);
    Ok(response)
}

fn answer(request: &Request, key: Option<String>) -> Result<Answer, (StatusCode, String)> {
    let refuse = |status, message: &str| Err((status, message.to_owned()));
    let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let path = request.path.split('?').next().unwrap_or_default();
    if request.header("upgrade").is_some() {
        // This status makes Codex fall back to plain HTTP at once.
        return refuse(StatusCode::UPGRADE_REQUIRED, "WebSockets are not served");
    }
    if request.method != "POST" || !path.ends_with("/responses") {
        return refuse(StatusCode::NOT_FOUND, "only POST /responses is served");
    }
    if key.is_some() && key.as_deref() != token {
        return refuse(StatusCode::UNAUTHORIZED, "wrong or missing key");
    }
    let body = request.json();
    let Some(conversation) = Conversation::read(&body) else {
        return refuse(StatusCode::BAD_REQUEST, "the body must be uncompressed JSON with `input`");
    };
    next_answer(&conversation)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("bad script: {error}")))
}

async fn stream_answer(parts: Vec<Part>, ending: Ending, events: Events, state: Shared) {
    let id = items::unique("resp");
    send(&events, json!({"type": "response.created", "response": {"id": id}}));
    play(parts, &events, &state).await;
    match ending {
        Ending::Completed => {
            let usage = json!({
                "input_tokens": 100, "input_tokens_details": {"cached_tokens": 40},
                "output_tokens": 10, "output_tokens_details": {"reasoning_tokens": 2},
                "total_tokens": TOKENS_PER_ANSWER,
            });
            let response = json!({"id": id, "usage": usage});
            send(&events, json!({"type": "response.completed", "response": response}));
        }
        Ending::Failed(code) => {
            let error = json!({"code": code, "message": format!("scripted {code}")});
            send(
                &events,
                json!({"type": "response.failed", "response": {"id": id, "error": error}}),
            );
        }
        Ending::Cut | Ending::Http(..) => {
            // hyper drops what it has not flushed when a body fails.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            let _ = events.send(Err(io::ErrorKind::ConnectionAborted.into()));
        }
    }
}

async fn play(parts: Vec<Part>, events: &Events, state: &Shared) {
    let mut indexes = 0..;
    for part in parts {
        match part {
            Part::Item(item) => {
                let (kind, index) = ("response.output_item.done", indexes.next());
                send(events, json!({"type": kind, "output_index": index, "item": item}));
            }
            Part::Sleep(time) => tokio::time::sleep(time).await,
            Part::Hold(name) => {
                state.send_modify(|state| state.held.push(name.clone()));
                let _ = state.subscribe().wait_for(|state| state.released.contains(&name)).await;
            }
        }
    }
}

/// A client that has gone away is nothing unusual here.
fn send(events: &Events, event: Value) {
    let text = format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    let _ = events.send(Ok(Frame::data(text.into())));
}

fn error_body(message: &str) -> String {
    json!({"error": {"message": message, "type": "scripted_error"}}).to_string()
}

fn plain(status: StatusCode, body: String) -> Response {
    let body = Full::from(body).map_err(|never| match never {}).boxed_unsync();
    let mut response = typed("application/json", body);
    *response.status_mut() = status;
    response
}

fn typed(content_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
