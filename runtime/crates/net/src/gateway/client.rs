//! The HTTP client that reaches providers, through the user's proxy if they have one.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use subjail_base::threads::lock;
use subjail_policy::Reach;

use super::failure::Failure;
use super::limits::PROVIDER_TIMEOUT;
use super::provider::Authorities;
use crate::dial::{Dial, causes, host_and_port};
use crate::outside;
use crate::proxy::Scheme;

type Pool = hyper_util::client::legacy::Client<HttpsConnector<Dial>, Full<Bytes>>;

#[derive(Clone)]
pub(super) struct Client {
    pool: Pool,
    /// `None` for plain HTTP, which does without reading the system's certificates.
    authorities: Option<Authorities>,
}

impl Client {
    /// The client that all jails share, so that they reuse its connections.
    pub fn shared(authorities: Option<&Authorities>) -> Result<Self, Failure> {
        static CLIENTS: Mutex<Vec<Client>> = Mutex::new(Vec::new());
        let mut clients = lock(&CLIENTS);
        if let Some(client) = clients.iter().find(|it| it.authorities.as_ref() == authorities) {
            return Ok(client.clone());
        }
        let client = Self::new(authorities)?;
        clients.push(client.clone());
        Ok(client)
    }

    pub fn new(authorities: Option<&Authorities>) -> Result<Self, Failure> {
        #[expect(deprecated, reason = "the post-quantum provider is a large C library")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()
            .map_err(Failure::refused)?
            .with_root_certificates(authorities.map_or(Ok(RootCertStore::empty()), roots)?)
            .with_no_client_auth();
        let dial = Dial(|uri| {
            Box::pin(async move {
                let (host, port) = host_and_port(&uri)?;
                let is_https = uri.scheme_str() == Some("https");
                let scheme = if is_https { Scheme::Https } else { Scheme::Http };
                outside::connect(&host, port, Reach::Anywhere, scheme).await
            })
        });
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        let pool = builder.pool_timer(TokioTimer::new()).build((dial, tls).into());
        Ok(Self { pool, authorities: authorities.cloned() })
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let unreachable = |cause: &str| format!("cannot reach the provider at {host}: {cause}");
        let sent = tokio::time::timeout(PROVIDER_TIMEOUT, self.pool.request(request)).await;
        let sent = sent.map_err(|_| Failure::of_provider(unreachable("it does not answer")))?;
        sent.map_err(|error| match &self.authorities {
            Some(Authorities { variable, .. }) if is_about_a_certificate(&error) => {
                Failure::refused(format!(
                    "{}; name the file of its certificate authority in `{variable}`",
                    unreachable(&causes(&error))
                ))
            }
            _ => Failure::of_provider(unreachable(&causes(&error))),
        })
    }
}

fn roots(authorities: &Authorities) -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = &authorities.file {
        let read = CertificateDer::pem_file_iter(file).into_iter().flatten().flatten();
        if let (0, _) = roots.add_parsable_certificates(read) {
            return Err(Failure::refused(format!(
                "`{}` names {}, which holds no readable PEM certificate",
                authorities.variable,
                file.display()
            )));
        }
    }
    Ok(roots)
}

fn is_about_a_certificate(error: &(dyn Error + 'static)) -> bool {
    // The source of an I/O error skips the error that it wraps.
    let wrapped = error.downcast_ref().and_then(io::Error::get_ref).map(|inner| inner as _);
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || wrapped.or(error.source()).is_some_and(is_about_a_certificate)
}
