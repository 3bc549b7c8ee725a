//! The request as the provider gets it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use subjail_policy::Reach;

use super::headers;
use super::limits::PROVIDER_TIMEOUT;
use super::provider::Provider;
use super::reply::Failure;
use super::secrets::Secrets;
use super::token::Token;
use crate::dial::{Dial, causes, host_and_port};
use crate::outside;
use crate::proxy::Scheme;
use crate::tasks::Scope;

type Client = hyper_util::client::legacy::Client<HttpsConnector<Dial>, Full<Bytes>>;

/// Sends the request with the credential, once more if that has to be renewed. Returns the
/// response and what it must not pass on.
pub(super) async fn send(
    scope: &Scope,
    provider: &Arc<Provider>,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<(Response<Incoming>, Secrets), Failure> {
    let mut secrets = provider.secrets.clone();
    let token = token(scope, provider, None).await?;
    let mut response = attempt(provider, headers, &body, token.as_ref(), &mut secrets).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        let renewed = self::token(scope, provider, token.clone()).await?;
        if renewed != token {
            response = attempt(provider, headers, &body, renewed.as_ref(), &mut secrets).await?;
        }
    }
    Ok((response, secrets))
}

async fn token(
    scope: &Scope,
    provider: &Arc<Provider>,
    rejected: Option<Token>,
) -> Result<Option<Token>, Failure> {
    let Some(credential) = provider.credential.clone() else { return Ok(None) };
    if let Some(token) = credential.at_hand(rejected.as_ref()) {
        return Ok(Some(token));
    }
    let renewing = scope.spawn_blocking(move || credential.renew(rejected.as_ref()));
    let renewed = renewing.await.map_err(Failure::refused)?;
    renewed
        .map(Some)
        .map_err(|error| Failure::refused(format!("{error}; {}", error.hints.join("; "))))
}

async fn attempt(
    provider: &Provider,
    headers: &HeaderMap,
    body: &Bytes,
    token: Option<&Token>,
    secrets: &mut Secrets,
) -> Result<Response<Incoming>, Failure> {
    let mut request = Request::new(Full::new(body.clone()));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = provider.url.clone();
    let sent = request.headers_mut();
    sent.clone_from(headers);
    if provider.is_openai
        && let Some(version) = headers::codex_version(headers)
    {
        sent.insert("version", version);
    }
    sent.extend(provider.headers.clone());
    if let Some(token) = token {
        let header = |text: &str| HeaderValue::from_str(text).map_err(Failure::refused);
        secrets.add(&token.secret);
        sent.insert(AUTHORIZATION, header(&format!("Bearer {}", token.secret))?);
        if let Some(account) = &token.account {
            sent.insert("chatgpt-account-id", header(account)?);
        }
    }
    let unreachable = |cause: String| {
        let host = provider.url.authority().map(ToString::to_string).unwrap_or_default();
        Failure::of_provider(format!("cannot reach the provider at {host}: {cause}"))
    };
    match tokio::time::timeout(PROVIDER_TIMEOUT, client(&provider.url)?.request(request)).await {
        Ok(response) => response.map_err(|error| unreachable(causes(&error))),
        Err(_) => Err(unreachable("it does not answer".into())),
    }
}

/// The pool of connections that all jails share. Plain HTTP does without reading the CAs.
fn client(url: &Uri) -> Result<&'static Client, Failure> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 2] = [const { OnceLock::new() }; 2];
    let is_https = url.scheme_str() == Some("https");
    let client = CLIENTS[usize::from(is_https)].get_or_init(|| {
        #[expect(deprecated, reason = "the post-quantum provider is a large C library")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(ring);
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let tls = if is_https {
            tls.with_native_roots().map_err(|error| error.to_string())?
        } else {
            tls.with_root_certificates(rustls::RootCertStore::empty())
        };
        let dial = Dial(|uri| {
            Box::pin(async move {
                let (host, port) = host_and_port(&uri)?;
                let is_https = uri.scheme_str() == Some("https");
                let scheme = if is_https { Scheme::Https } else { Scheme::Http };
                outside::connect(&host, port, Reach::Anywhere, scheme).await
            })
        });
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        Ok(builder.pool_timer(TokioTimer::new()).build((dial, tls.with_no_client_auth()).into()))
    });
    client.as_ref().map_err(|cause| {
        Failure::refused(format!("{cause}; install CA certificates, or set `SSL_CERT_FILE`"))
    })
}
