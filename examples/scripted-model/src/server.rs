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

use crate::conversation::unique;
use crate::messages::Messages;
use crate::responses::Responses;
use crate::script::{Answer, Api, Ending, Part, next_answer};
use crate::{Request, Shared};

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
    let (api, Answer { headers, parts, ending }) = match answer(&request, key) {
        Ok(answer) => answer,
        Err((status, body)) => return Ok(plain(status, body)),
    };
    let (events, mut receiver) = mpsc::unbounded_channel();
    let is_streamed = api.unstreamed("", &[]).is_none();
    let mut response = if is_streamed && !matches!(ending, Ending::Http(..)) {
        tokio::spawn(stream_answer(api, parts, ending, events, state));
        let frames = stream::poll_fn(move |context| receiver.poll_recv(context));
        typed("text/event-stream", StreamBody::new(frames).boxed_unsync())
    } else {
        let items = play(&*api, parts, &events, &state).await;
        match (ending, api.unstreamed(&unique("msg"), &items)) {
            (Ending::Completed, Some(whole)) => plain(StatusCode::OK, whole.to_string()),
            (Ending::Http(status, body), _) if !body.is_empty() => plain(status, body),
            (Ending::Http(status, _), _) => {
                plain(status, error_body(&format!("scripted {}", status.as_u16())))
            }
            _ => plain(StatusCode::INTERNAL_SERVER_ERROR, error_body("scripted failure")),
        }
    };
    response.headers_mut().extend(headers);
    Ok(response)
}

/// The error is the status and body for a request that runs no script.
fn answer(
    request: &Request,
    key: Option<String>,
) -> Result<(Box<dyn Api>, Answer), (StatusCode, String)> {
    let refuse = |status, message: &str| (status, error_body(message));
    let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let path = request.path.split('?').next().unwrap_or_default();
    if request.header("upgrade").is_some() {
        // This status makes Codex fall back to plain HTTP at once.
        return Err(refuse(StatusCode::UPGRADE_REQUIRED, "WebSockets are not served"));
    }
    let api: Result<Box<dyn Api>, _> = match (&*request.method, path.rsplit('/').next()) {
        ("POST", Some("responses")) => Ok(Box::new(Responses(request.json()))),
        ("POST", Some("messages")) => Ok(Box::new(Messages(request.json()))),
        ("POST", Some("count_tokens")) => Err(json!({"input_tokens": request.body.len() / 4})),
        ("POST", Some("search")) => Err(json!({"output": "scripted search results"})),
        _ => return Err(refuse(StatusCode::NOT_FOUND, "only model requests are served")),
    };
    if key.is_some() && ![token, request.header("x-api-key")].contains(&key.as_deref()) {
        return Err(refuse(StatusCode::UNAUTHORIZED, "wrong or missing key"));
    }
    let api = api.map_err(|fixed| (StatusCode::OK, fixed.to_string()))?;
    let answer = next_answer(&*api)
        .map_err(|error| refuse(StatusCode::BAD_REQUEST, &format!("bad script: {error}")))?;
    Ok((api, answer))
}

async fn stream_answer(
    api: Box<dyn Api>,
    parts: Vec<Part>,
    ending: Ending,
    events: Events,
    state: Shared,
) {
    let id = unique("resp");
    send(&events, api.opening(&id));
    let items = play(&*api, parts, &events, &state).await;
    match ending {
        Ending::Completed => api.closing(&id, &items).into_iter().for_each(|it| send(&events, it)),
        Ending::Failed(code) => send(&events, api.failure(&id, &code)),
        Ending::Cut | Ending::Http(..) => {
            // hyper drops what it has not flushed when a body fails.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            let _ = events.send(Err(io::ErrorKind::ConnectionAborted.into()));
        }
    }
}

/// Returns the items that it has sent.
async fn play(api: &dyn Api, parts: Vec<Part>, events: &Events, state: &Shared) -> Vec<Value> {
    let mut items = Vec::new();
    for part in parts {
        match part {
            Part::Item(item) => {
                api.events(items.len(), &item).into_iter().for_each(|event| send(events, event));
                items.push(item);
            }
            Part::Sleep(time) => tokio::time::sleep(time).await,
            Part::Hold(name) => {
                state.send_modify(|state| state.held.push(name.clone()));
                let _ = state.subscribe().wait_for(|state| state.released.contains(&name)).await;
            }
        }
    }
    items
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
