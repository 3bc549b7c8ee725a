//! Where a route's requests go, and what is added to them on the way.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use subjail_base::secrets::is_secret_in_request;
use subjail_base::{Error, ErrorKind, Result};
use url::Url;

use super::credential::Credential;
use super::secrets::Secrets;

/// The user's model provider and the way to its credential.
pub struct Provider {
    base: Url,
    pub(super) headers: HeaderMap,
    pub(super) credential: Option<Arc<Credential>>,
    /// The credentials among `base` and `headers`.
    pub(super) secrets: Secrets,
    /// Says that the provider turned the credential down, and how to get another.
    pub(super) rejection: String,
    pub(super) authorities: Authorities,
}

/// The certificate authorities that an agent trusts besides the system's.
#[derive(Clone, PartialEq)]
pub struct Authorities {
    /// The variable by which the agent's users name them.
    pub variable: &'static str,
    pub file: Option<PathBuf>,
}

impl Provider {
    /// Each of `query` is `NAME=VALUE`, and is sent as it is written.
    pub fn new(base_url: &str, query: &[String], authorities: Authorities) -> Result<Self> {
        // The text is left out of the error, since it may hold a key.
        let bad = || invalid("the provider's base URL is not an `http(s)://HOST/PATH` address");
        let mut base = Url::parse(base_url).map_err(|_| bad())?;
        if !matches!(base.scheme(), "http" | "https") || base.authority().contains('@') {
            return Err(bad());
        }
        let query: Vec<_> =
            base.query().map(str::to_owned).into_iter().chain(query.to_vec()).collect();
        base.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        base.as_str().parse::<Uri>().map_err(|_| bad())?;

        let mut secrets = Secrets::default();
        let written = query.iter().filter_map(|pair| pair.split_once('='));
        written
            .filter(|(name, _)| is_secret_in_request(name))
            .for_each(|(_, value)| secrets.add(value));
        base.query_pairs()
            .filter(|(name, _)| is_secret_in_request(name))
            .for_each(|(_, it)| secrets.add(&it));
        let (headers, rejection) = Default::default();
        Ok(Self { base, headers, credential: None, secrets, rejection, authorities })
    }

    /// Sends a header with each request. One whose name says so is a secret in any case.
    pub fn add_header(&mut self, name: &str, value: &str, holds_secret: bool) -> Result<()> {
        if holds_secret || is_secret_in_request(name) {
            self.secrets.add(value);
        }
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let bad = || invalid(format!("the provider's header `{name}` is not valid in HTTP"));
        self.headers.extend([header.ok_or_else(bad)?]);
        Ok(())
    }

    /// `rejection` is what the user reads if the provider answers 401.
    pub fn authenticate(&mut self, credential: Option<Credential>, rejection: String) {
        (self.credential, self.rejection) = (credential.map(Arc::new), rejection);
    }

    pub(super) fn url(&self, path: &str, query: Option<&str>) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        let parts: Vec<_> = self.base.query().into_iter().chain(query).collect();
        url.set_query((!parts.is_empty()).then(|| parts.join("&")).as_deref());
        url
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadInput, message)
}
