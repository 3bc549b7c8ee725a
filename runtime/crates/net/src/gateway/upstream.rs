//! The request as the provider gets it.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use subjail_base::error::Context;
use subjail_base::{Error, ErrorKind};

use super::client::Client;
use super::failure::Failure;
use super::provider::Provider;
use super::reply::collect;
use super::route::Endpoint;
use super::secrets::Secrets;
use super::token::Token;
use crate::tasks::Scope;

/// A request that its dialect has admitted.
pub(super) struct Outgoing {
    pub endpoint: &'static Endpoint,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Sends the request with the credential, and once more if that has to be renewed. Returns the
/// response and what it must not pass on.
pub(super) async fn send(
    scope: &Scope,
    provider: &Provider,
    outgoing: &Outgoing,
) -> Result<(Response<Incoming>, Secrets), Failure> {
    let url = provider.url(outgoing.endpoint.path, outgoing.endpoint.query);
    let client = Client::shared((url.scheme() == "https").then_some(&provider.authorities))?;
    let mut secrets = provider.secrets.clone();
    let mut attempt = |token: Option<&Token>| {
        let mut request = Request::new(Full::new(outgoing.body.clone()));
        *request.method_mut() = Method::POST;
        *request.headers_mut() = outgoing.headers.clone();
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        token.inspect(|token| secrets.add(&token.secret));
        address(request, url.as_str(), provider, token)
    };
    let token = token(scope, provider, None).await?;
    let mut response = client.send(attempt(token.as_ref())?).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        let renewed = self::token(scope, provider, token.clone()).await?;
        if renewed != token {
            response = client.send(attempt(renewed.as_ref())?).await?;
        }
    }
    Ok((response, secrets))
}

async fn token(
    scope: &Scope,
    provider: &Provider,
    rejected: Option<Token>,
) -> Result<Option<Token>, Failure> {
    let Some(credential) = provider.credential.clone() else { return Ok(None) };
    if let Some(token) = credential.ready(rejected.as_ref()) {
        return Ok(Some(token));
    }
    let renewing = scope.spawn_blocking(move || credential.renew(rejected.as_ref()));
    let renewed = renewing.await.map_err(Failure::refused)?;
    renewed.map_err(|error| Failure::refused(format!("{error}; {}", error.hints.join("; "))))
}

fn address(
    mut request: Request<Full<Bytes>>,
    url: &str,
    provider: &Provider,
    token: Option<&Token>,
) -> Result<Request<Full<Bytes>>, Failure> {
    *request.uri_mut() = url.parse().map_err(Failure::refused)?;
    let headers = request.headers_mut();
    headers.extend(provider.headers.clone());
    // The gateway has to read the reply to count its tokens.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value) in token.iter().flat_map(|token| &token.headers) {
        headers.insert(*name, HeaderValue::from_str(value).map_err(Failure::refused)?);
    }
    Ok(request)
}

impl Provider {
    /// Blocks for the body of one `GET`, such as a login needs before its first use. `None` if
    /// the server does not accept `token`.
    pub fn get(&self, path: &str, token: &Token) -> subjail_base::Result<Option<Bytes>> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let url = self.url(path, None);
        let exchange = async {
            let client = Client::new((url.scheme() == "https").then_some(&self.authorities))?;
            let request = address(Request::default(), url.as_str(), self, Some(token))?;
            let response = client.send(request).await?;
            match response.status() {
                StatusCode::OK => collect(response.into_body()).await.map(Some),
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(None),
                status => Err(Failure::of_provider(format!("{path} answered {status}"))),
            }
        };
        // On a thread of its own, since the caller may be within another runtime.
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let timed = async { tokio::time::timeout(PATIENCE, exchange).await };
            runtime.cannot("start a client")?.block_on(timed).cannot("reach the provider")
        };
        let outcome = std::thread::scope(|threads| threads.spawn(run).join());
        let outcome = outcome.map_err(|_| "its thread failed").cannot("reach the provider")??;
        outcome.map_err(|failure| Error::new(ErrorKind::Failed, failure.message))
    }
}
