//! Serves one jail's gateway: reads a request, has it checked, and passes it on.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use subjail_base::DenialKind;
use subtle::ConstantTimeEq;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use super::failure::Failure;
use super::limits::{
    CLIENT_TIMEOUT, IN_FLIGHT_BYTES, LINGER, MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_HEADER_BYTES,
    MIN_SHARE_BYTES,
};
use super::meter::Meter;
use super::reply::{self, Reply};
use super::route::{Endpoint, ModelRequest, Purpose, Refused, Remedy, Route, quote};
use super::upstream::{self, Outgoing};
use crate::accept::ConnectionLimit;
use crate::tasks::Scope;

/// A larger body is checked off the workers, which all jails share.
const INLINE_CHECK_BYTES: usize = 512 << 10;

pub(crate) struct Gateway {
    scope: Scope,
    routes: Vec<Route>,
    /// What comes before each route's prefix. Under `full` it is a secret.
    base_path: String,
    web_search: bool,
    in_flight: Arc<Semaphore>,
}

impl Gateway {
    pub fn serve(
        scope: &Scope,
        listener: OwnedFd,
        routes: Vec<Route>,
        base_path: &str,
        web_search: bool,
    ) -> io::Result<()> {
        let gateway = Arc::new(Self {
            scope: scope.clone(),
            routes,
            base_path: base_path.to_owned(),
            web_search,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
        });
        let limit = ConnectionLimit::new(scope, DenialKind::Gateway, MAX_CONNECTIONS);
        limit.accept(listener, move |stream| gateway.clone().converse(stream))
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream) {
        let service = service_fn(|request| self.answer(request));
        let conversation = async {
            let mut timed = TimeoutWriter::new(&mut stream);
            timed.set_timeout(Some(CLIENT_TIMEOUT));
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(CLIENT_TIMEOUT)
                .max_header_size(MAX_HEADER_BYTES)
                .half_close(true)
                .serve_connection(TokioIo::new(Box::pin(timed)), service);
            connection.await.ok();
            // Closing with unread input resets the connection, and a jail that is still sending
            // would lose the reply that says why it should stop.
            stream.shutdown().await.ok();
            timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
        };
        tokio::select! {
            () = conversation => {}
            () = self.scope.ended() => {}
        }
    }

    async fn answer(self: &Arc<Self>, request: Request<Incoming>) -> io::Result<Reply> {
        let (route, handled) = match self.find(request.uri().path()) {
            Some((route, endpoint)) => (route, self.handle(route, endpoint, request).await),
            None => {
                let first = self.routes.first().ok_or(io::ErrorKind::NotFound)?;
                (first, Err(self.not_served(&request)))
            }
        };
        Ok(handled.unwrap_or_else(|failure| reply::report(route, &failure)))
    }

    fn find(&self, path: &str) -> Option<(&Route, &'static Endpoint)> {
        let (base, rest) = path.split_at_checked(self.base_path.len())?;
        let is_below_base = bool::from(base.as_bytes().ct_eq(self.base_path.as_bytes()));
        self.routes.iter().filter(|_| is_below_base).find_map(|route| {
            let path = rest.strip_prefix(route.prefix)?;
            Some((route, route.dialect.endpoints().iter().find(|it| it.path == path)?))
        })
    }

    fn not_served(&self, request: &Request<Incoming>) -> Failure {
        let target = format!("{} {}", request.method(), request.uri().path());
        self.scope.deny(DenialKind::Gateway, quote(&target), None);
        Failure::new(StatusCode::NOT_FOUND, "only model requests are served")
    }

    async fn handle(
        self: &Arc<Self>,
        route: &Route,
        endpoint: &'static Endpoint,
        request: Request<Incoming>,
    ) -> Result<Reply, Failure> {
        self.check_head(endpoint, &request)?;
        let (head, body) = request.into_parts();
        let (body, share) = self.read_body(body).await?;
        let request =
            ModelRequest { endpoint, headers: head.headers, body, web_search: self.web_search };
        let outgoing = self.admit(route, request).await?;
        if endpoint.purpose != Purpose::Free && !self.scope.account().admit_model_request() {
            return Err(Failure::refused("the run's `--max-tokens` or `--max-turns` is spent"));
        }
        // A task of its own, so that a jail cannot stop the count by hanging up.
        let (answer, answered) = oneshot::channel();
        let (gateway, route) = (self.clone(), route.clone());
        self.scope.spawn(async move {
            gateway.exchange(&route, outgoing, answer).await;
            drop(share);
        });
        answered.await.map_err(|_| Failure::refused("the run has ended"))
    }

    fn check_head(&self, endpoint: &Endpoint, request: &Request<Incoming>) -> Result<(), Failure> {
        let headers = request.headers();
        Err(match endpoint.purpose {
            Purpose::Absent => Failure::new(StatusCode::NOT_FOUND, "this is not served"),
            // A client falls back to HTTP at once on this status.
            _ if headers.contains_key(UPGRADE) => {
                Failure::new(StatusCode::UPGRADE_REQUIRED, "WebSockets are not served")
            }
            _ if request.method() != Method::POST => self.not_served(request),
            Purpose::Search if !self.web_search => {
                self.refuse("a web search".into(), Remedy::Flag("--web-search"))
            }
            _ if headers.contains_key(CONTENT_ENCODING) => {
                self.refuse("a compressed request".into(), Remedy::None)
            }
            _ => return Ok(()),
        })
    }

    async fn read_body(
        &self,
        mut body: Incoming,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Failure> {
        let too_large =
            || self.refuse(format!("a request above {} MiB", MAX_BODY_BYTES >> 20), Remedy::None);
        let stated = body.size_hint().exact();
        if stated.is_some_and(|length| length > MAX_BODY_BYTES as u64) {
            return Err(too_large());
        }
        let stated = stated.map(|length| length as usize);
        let share = stated.unwrap_or(MAX_BODY_BYTES).max(MIN_SHARE_BYTES) as u32;
        let share = self.in_flight.clone().acquire_many_owned(share).await;
        let share = share.map_err(Failure::refused)?;
        let reading = async {
            let mut bytes = Vec::with_capacity(stated.unwrap_or(0));
            while let Some(frame) = body.frame().await {
                bytes.extend_from_slice(
                    &frame.map_err(Failure::refused)?.into_data().unwrap_or_default(),
                );
                if bytes.len() > MAX_BODY_BYTES {
                    return Err(too_large());
                }
            }
            Ok(bytes)
        };
        let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the request came too slowly");
        Ok((timeout(CLIENT_TIMEOUT, reading).await.map_err(late)??.into(), share))
    }

    async fn admit(&self, route: &Route, request: ModelRequest) -> Result<Outgoing, Failure> {
        let (dialect, is_small) = (route.dialect.clone(), request.body.len() <= INLINE_CHECK_BYTES);
        let check = move || {
            let headers = dialect.admit(&request)?;
            Ok(Outgoing { endpoint: request.endpoint, headers, body: request.body })
        };
        let verdict = match is_small {
            true => check(),
            false => self.scope.spawn_blocking(check).await.map_err(Failure::refused)?,
        };
        verdict.map_err(|Refused { what, remedy }| self.refuse(what, remedy))
    }

    fn refuse(&self, what: String, remedy: Remedy) -> Failure {
        let (fix, flag) = match remedy {
            Remedy::None => (String::new(), None),
            Remedy::Flag(flag) => (format!("; `{flag}` allows it"), Some(flag.into())),
            Remedy::Advice(advice) => (format!("; {advice}"), None),
        };
        let failure = Failure::refused(format!("refused {what}{fix}"));
        self.scope.deny(DenialKind::Gateway, what, flag);
        failure
    }

    /// Sends one request to the provider, and its reply to `answer`.
    async fn exchange(&self, route: &Route, outgoing: Outgoing, answer: oneshot::Sender<Reply>) {
        let account = (outgoing.endpoint.purpose != Purpose::Free).then(|| self.scope.account());
        let mut meter = Meter::new(account, &*route.dialect, outgoing.body.len());
        match upstream::send(&self.scope, &route.provider, &outgoing).await {
            Ok((response, secrets)) => {
                reply::pass_on(response, route, &secrets, &mut meter, answer).await
            }
            Err(failure) => drop(answer.send(reply::report(route, &failure))),
        }
        meter.finish();
    }
}
