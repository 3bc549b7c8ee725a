//! Serves one connection to a secret's host: checks each request, adds the token, and passes it on.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use subjail_base::DenialKind;
use subjail_policy::{Host, Reach, SecretGrant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::certificates::bare_name;
use super::{Secret, SecretProxy};
use crate::dial::{causes, connect_directly};
use crate::grants::flag_for;
use crate::outside;
use crate::proxy::Scheme;
use crate::tasks::Scope;

const TLS_HANDSHAKE: u8 = 22;
/// Some servers take the host, path or method from these, and not from what was checked.
const OVERRIDES: [&str; 7] = [
    "forwarded",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

type Reply = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// How one connection of a jail is carried, if it is for a secret's host.
#[derive(Clone)]
pub(crate) struct Interception {
    scope: Scope,
    proxy: Arc<SecretProxy>,
    host: Host,
    port: u16,
    /// Where the server is, if it is on the host's loopback.
    loopback: Vec<SocketAddr>,
    /// How far a request may go that no secret covers.
    other_requests: Reach,
}

/// The connection to the real server, made when the first request has passed its checks.
type Upstream = Mutex<Option<(Reach, SendRequest<Incoming>)>>;

/// Why a request was not passed on, and the flag that would allow it.
struct Refused(String, Option<String>);

impl Interception {
    /// `None` if no secret is for this destination.
    pub fn find(
        scope: &Scope,
        proxy: &Arc<SecretProxy>,
        is_destination: impl Fn(&SecretGrant) -> bool,
        loopback: Vec<SocketAddr>,
        other_requests: Reach,
    ) -> Option<Self> {
        let grant =
            proxy.secrets.iter().map(|secret| &secret.grant).find(|it| is_destination(it))?;
        let (host, port) = (grant.host.clone(), grant.port);
        Some(Self {
            scope: scope.clone(),
            proxy: proxy.clone(),
            host,
            port,
            loopback,
            other_requests,
        })
    }

    pub async fn serve(&self, inside: TcpStream) -> io::Result<()> {
        let mut first = [0];
        if inside.peek(&mut first).await? == 0 {
            return Ok(());
        }
        if first != [TLS_HANDSHAKE] {
            return self.serve_http(inside, false).await;
        }
        let opened = self.proxy.certificates.towards_jail.accept(inside).await;
        self.serve_http(
            opened.inspect_err(|error| log::debug!("a jail's TLS failed: {error}"))?,
            true,
        )
        .await
    }

    async fn serve_http(
        &self,
        inside: impl AsyncRead + AsyncWrite + Unpin,
        is_tls: bool,
    ) -> io::Result<()> {
        let upstream = Upstream::default();
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request, is_tls, &upstream).await)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        let serving =
            server.auto_date_header(false).serve_connection(TokioIo::new(inside), service);
        serving.await.map_err(io::Error::other)
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        is_tls: bool,
        upstream: &Upstream,
    ) -> Reply {
        let reach = match self.admit(&mut request, is_tls) {
            Ok(reach) => reach,
            Err(refused) => return self.refuse(StatusCode::FORBIDDEN, refused),
        };
        let failed = |cause| {
            let target = format!("{}:{} ({cause})", self.host, self.port);
            self.refuse(StatusCode::BAD_GATEWAY, Refused(target, None))
        };
        match self.send(request, reach, is_tls, upstream).await {
            Ok(reply) if is_compressed(reply.headers()) => {
                failed("its reply is compressed, and so cannot be checked for the token".into())
            }
            Ok(reply) => self.masked(reply),
            Err(error) => failed(causes(&error)),
        }
    }

    /// Checks `request`, and rewrites it for the server. Returns how far it may go.
    fn admit(&self, request: &mut Request<Incoming>, is_tls: bool) -> Result<Reach, Refused> {
        let Self { host, port, .. } = self;
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let refused = |why: &str| Err(Refused(format!("{why} to {host}:{port}"), None));
        if !is_tls && !host.is_loopback() {
            return refused("an unencrypted request");
        }
        if [Method::CONNECT, Method::TRACE].contains(&method) {
            return refused(&format!("a {method} request"));
        }
        // A server that is shared with other sites would hand the token to the one that is named.
        if !self.names_this_host(request) {
            return refused("a request for another host, sent");
        }
        let covers = |secret: &&Secret| {
            let grant = &secret.grant;
            self.is_host(&grant.host) && grant.port == *port && grant.allows(method.as_str(), &path)
        };
        let secrets: Vec<_> = self.proxy.secrets.iter().filter(covers).collect();
        if secrets.is_empty() && self.other_requests == Reach::Denied {
            let target = format!("{method} {host}:{port}{path}");
            let is_sent = |it: &&Secret| request.headers().values().any(|v| it.filled(v).is_some());
            // A request that needs the token gets no flag. `--allow-host` would send it without
            // the token, and a wider `--secret` would be one that the child chose.
            return Err(match self.proxy.secrets.iter().find(is_sent) {
                Some(it) => Refused(format!("{target} (outside `--secret {}`)", it.grant), None),
                None => Refused(target, Some(flag_for(host, *port))),
            });
        }

        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let headers = request.headers_mut();
        // After an upgrade the replies could not be masked.
        for name in OVERRIDES.into_iter().chain(["upgrade", "expect", "te"]) {
            headers.remove(name);
        }
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        for value in headers.values_mut() {
            for secret in &secrets {
                if let Some(filled) = secret.filled(value) {
                    *value = filled;
                }
            }
        }
        Ok(if secrets.is_empty() { self.other_requests } else { Reach::Anywhere })
    }

    fn names_this_host(&self, request: &Request<Incoming>) -> bool {
        let mut named = request.headers().get_all(header::HOST).iter();
        let authority = named.next().and_then(|value| Authority::try_from(value.as_bytes()).ok());
        let is_ours = |it: Authority| {
            !it.as_str().contains('@') && it.host().parse().is_ok_and(|host| self.is_host(&host))
        };
        authority.is_some_and(is_ours) && named.next().is_none()
    }

    /// `localhost` and its addresses are spellings of one host.
    fn is_host(&self, host: &Host) -> bool {
        let leads_here = |address| self.loopback.contains(&SocketAddr::new(address, self.port));
        match host {
            _ if *host == self.host => true,
            Host::Name(name) => name == "localhost" && !self.loopback.is_empty(),
            Host::Address(address) => leads_here(*address),
        }
    }

    async fn send(
        &self,
        request: Request<Incoming>,
        reach: Reach,
        is_tls: bool,
        upstream: &Upstream,
    ) -> io::Result<Response<Incoming>> {
        let mut upstream = upstream.lock().await;
        let mut open = upstream.take().filter(|(used, _)| *used == reach).map(|(_, sender)| sender);
        if let Some(sender) = &mut open
            && sender.ready().await.is_err()
        {
            open = None;
        }
        let sender = match open {
            Some(sender) => sender,
            None => self.connect(reach, is_tls).await?,
        };
        upstream.insert((reach, sender)).1.send_request(request).await.map_err(io::Error::other)
    }

    async fn connect(&self, reach: Reach, is_tls: bool) -> io::Result<SendRequest<Incoming>> {
        let stream = if self.loopback.is_empty() {
            outside::connect(&self.host, self.port, reach, Scheme::Https)
                .await
                .map_err(io::Error::other)?
        } else {
            connect_directly(self.loopback.clone()).await?
        };
        if !is_tls {
            return self.start_client(stream).await;
        }
        let name = bare_name(&self.host).try_into().map_err(io::Error::other)?;
        self.start_client(self.proxy.certificates.towards_server.connect(name, stream).await?).await
    }

    async fn start_client(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<SendRequest<Incoming>> {
        let (sender, connection) =
            handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        self.scope.spawn_lingering(connection);
        Ok(sender)
    }

    /// Only the status, headers and body go on, since a reason phrase or a trailer could echo too.
    fn masked(&self, reply: Response<Incoming>) -> Reply {
        let (mut head, body) = reply.into_parts();
        for value in head.headers.values_mut() {
            let masked = self.proxy.mask.apply(Bytes::copy_from_slice(value.as_bytes()));
            *value = HeaderValue::from_maybe_shared(masked).unwrap_or(HeaderValue::from_static(""));
        }
        let (proxy, mut held) = (self.proxy.clone(), Bytes::new());
        let chunks = body.into_data_stream().map(Some).chain(stream::iter([None]));
        let frames = chunks.map(move |chunk| match chunk {
            Some(chunk) => {
                chunk.map(|chunk| Frame::data(proxy.mask.apply_to_chunk(&mut held, chunk)))
            }
            None => Ok(Frame::data(std::mem::take(&mut held))),
        });
        let mut reply = Response::new(StreamBody::new(frames).boxed_unsync());
        (*reply.status_mut(), *reply.headers_mut()) = (head.status, head.headers);
        reply
    }

    fn refuse(&self, status: StatusCode, Refused(target, flag): Refused) -> Reply {
        let text = Bytes::from(format!("subjail: denied {target}\n"));
        self.scope.deny(DenialKind::Network, target, flag);
        let mut reply =
            Response::new(Full::new(text).map_err(|never| match never {}).boxed_unsync());
        *reply.status_mut() = status;
        reply
    }
}

impl Secret {
    /// `value` with the token in place of the placeholder, if it has that, also in a Basic login.
    fn filled(&self, value: &HeaderValue) -> Option<HeaderValue> {
        let text = value.to_str().ok()?;
        let login = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let login =
            login.and_then(|(_, it)| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
        let fill = |text: &str| {
            text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, &self.token))
        };
        let filled = match login {
            Some(login) => fill(&login).map(|it| format!("Basic {}", BASE64_STANDARD.encode(it))),
            None => fill(text),
        };
        filled?.try_into().ok()
    }
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let has_other = |name, plain: &str| {
        headers.get_all(name).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    has_other(header::CONTENT_ENCODING, "identity")
        || has_other(header::TRANSFER_ENCODING, "chunked")
}
