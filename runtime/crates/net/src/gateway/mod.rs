//! The model gateway: a jail's one way to the user's provider, whose credential it never sees.

mod credential;
mod filter;
mod headers;
mod helper;
mod limits;
mod login;
mod meter;
mod provider;
mod reply;
mod secrets;
#[cfg(test)]
mod tests;
mod token;
mod token_command;
mod upstream;

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

use limits::{
    CLIENT_TIMEOUT, IN_FLIGHT_BYTES, MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_HEADER_BYTES,
    MIN_SHARE_BYTES,
};

pub use provider::Provider;
use reply::{Failure, Reply};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use super::accept::ConnectionLimit;
use super::tasks::Scope;
use subjail_base::DenialKind;

/// A larger body is checked off the workers, which all jails share.
const INLINE_CHECK_BYTES: usize = 512 << 10;

pub(super) struct Gateway {
    scope: Scope,
    provider: Arc<Provider>,
    /// The one path that is served.
    path: String,
    web_search: bool,
    in_flight: Arc<Semaphore>,
}

impl Gateway {
    pub fn serve(
        scope: &Scope,
        listener: OwnedFd,
        provider: Arc<Provider>,
        base_path: &str,
        web_search: bool,
    ) -> io::Result<()> {
        let gateway = Arc::new(Self {
            scope: scope.clone(),
            provider,
            path: format!("{base_path}/responses"),
            web_search,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
        });
        let limit = ConnectionLimit::new(scope, DenialKind::Gateway, MAX_CONNECTIONS);
        limit.accept(listener, move |stream| gateway.clone().converse(stream))
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.handle(request).await.unwrap_or_else(Reply::from))
        });
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(CLIENT_TIMEOUT));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(CLIENT_TIMEOUT)
            .max_header_size(MAX_HEADER_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        tokio::select! {
            _ = connection => {}
            () = self.scope.ended() => {}
        }
    }

    async fn handle(self: &Arc<Self>, request: Request<Incoming>) -> Result<Reply, Failure> {
        let (head, body) = request.into_parts();
        self.check_head(&head)?;
        let (body, share) = self.read_body(body).await?;
        self.check_body(&body).await?;
        if !self.scope.account().admit_model_request() {
            return Err(Failure::refused("the run's `--max-tokens` or `--max-turns` is spent"));
        }
        // A task of its own, so that a jail cannot stop the count by hanging up.
        let (answer, answered) = oneshot::channel();
        let gateway = self.clone();
        self.scope.spawn(async move {
            gateway.exchange(headers::for_provider(&head.headers), body, answer).await;
            drop(share);
        });
        answered.await.map_err(|_| Failure::refused("the run has ended"))
    }

    fn check_head(&self, head: &hyper::http::request::Parts) -> Result<(), Failure> {
        // Under `full` the path is a secret.
        let is_served = bool::from(head.uri.path().as_bytes().ct_eq(self.path.as_bytes()));
        if is_served && head.headers.contains_key(UPGRADE) {
            // Codex falls back to HTTP at once on this status.
            return Err(Failure::new(StatusCode::UPGRADE_REQUIRED, "WebSockets are not served"));
        }
        if !is_served || head.method != Method::POST {
            let target = format!("{} {}", head.method, head.uri.path());
            self.scope.deny(DenialKind::Gateway, filter::clip(&target), None);
            return Err(Failure::new(StatusCode::NOT_FOUND, "only `POST /responses` is served"));
        }
        if head.headers.contains_key(CONTENT_ENCODING) {
            return Err(self.refuse("a compressed request".into(), None));
        }
        Ok(())
    }

    async fn read_body(
        &self,
        mut body: Incoming,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Failure> {
        let too_large =
            || self.refuse(format!("a request above {} MiB", MAX_BODY_BYTES >> 20), None);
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

    async fn check_body(&self, body: &Bytes) -> Result<(), Failure> {
        let (body, web_search) = (body.clone(), self.web_search);
        let verdict = if body.len() <= INLINE_CHECK_BYTES {
            filter::check(&body, web_search)
        } else {
            let checking = self.scope.spawn_blocking(move || filter::check(&body, web_search));
            checking.await.map_err(Failure::refused)?
        };
        verdict.map_err(|refused| self.refuse(refused.what, refused.flag))
    }

    fn refuse(&self, what: String, flag: Option<&str>) -> Failure {
        let fix = flag.map(|flag| format!("; `{flag}` allows it")).unwrap_or_default();
        let failure = Failure::refused(format!("refused {what}{fix}"));
        self.scope.deny(DenialKind::Gateway, what, flag.map(Into::into));
        failure
    }

    /// Sends one request to the provider, and its reply to `answer`.
    async fn exchange(&self, headers: HeaderMap, body: Bytes, answer: oneshot::Sender<Reply>) {
        let mut meter = meter::Meter::new(self.scope.account(), body.len());
        match upstream::send(&self.scope, &self.provider, &headers, body).await {
            Ok((response, secrets)) => {
                reply::pass_on(response, &self.provider, &secrets, &mut meter, answer).await
            }
            Err(failure) => drop(answer.send(failure.into())),
        }
        meter.finish();
    }
}
