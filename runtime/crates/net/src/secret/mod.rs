//! `--secret`: the jail holds a placeholder, and the launcher sends the token.
//!
//! For a secret's host and port, the launcher is the jail's server and the real server's client.
//! Every other connection stays unopened.

mod certificates;
mod forward;
mod mask;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_policy::{Host, SecretGrant};

use certificates::Certificates;
pub(crate) use forward::Interception;
use mask::Mask;

/// Reads the value of one `--secret`.
pub fn parse_secret(grant: &str) -> Result<SecretGrant> {
    // The text is not quoted, since a mistaken one may hold the token itself.
    grant.parse().map_err(|cause| {
        Error::bad_input(
            format!("a `--secret` cannot be used: {cause}"),
            "write it like `GH_TOKEN@api.github.com`, or narrowed like \
             `GH_TOKEN@api.github.com/repos/me,GET,HEAD`",
        )
    })
}

/// One jail's secrets, and the certificates that its connections to their hosts get.
pub struct SecretProxy {
    secrets: Vec<Secret>,
    certificates: Certificates,
    mask: Mask,
}

struct Secret {
    grant: SecretGrant,
    token: String,
    placeholder: String,
}

impl SecretProxy {
    /// `tokens` has the value of each grant's variable. `None` if there is no grant.
    pub fn new<'a>(
        grants: impl IntoIterator<Item = &'a SecretGrant>,
        tokens: &BTreeMap<String, String>,
    ) -> Result<Option<Arc<Self>>> {
        if tokens.is_empty() {
            return Ok(None);
        }
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .cannot("make a placeholder")?;
        let secret = |grant: &SecretGrant| {
            let (number, token) = tokens.iter().enumerate().find(|(_, it)| *it.0 == grant.name)?;
            let placeholder = format!("subjail_{number}_{:032x}", u128::from_ne_bytes(random));
            Some(Secret { grant: grant.clone(), token: token.1.clone(), placeholder })
        };
        let secrets: Vec<_> = grants.into_iter().filter_map(secret).collect();
        let hosts: Vec<&Host> = secrets.iter().map(|secret| &secret.grant.host).collect();
        let certificates = Certificates::new(&hosts).cannot("make the run's certificates")?;
        Ok(Some(Arc::new(Self { secrets, certificates, mask: Mask::new(tokens.values()) })))
    }

    /// All that the jail's clients should trust, as PEM: what yours do, and this run's authority.
    pub fn trust_bundle(&self) -> &[u8] {
        self.certificates.bundle.as_bytes()
    }

    /// The placeholders, and the variables that lead clients to the trust bundle at `bundle`.
    pub fn variables(&self, bundle: &Path) -> Vec<(OsString, OsString)> {
        let placeholder = |it: &Secret| ((&it.grant.name).into(), (&it.placeholder).into());
        let trust = certificates::BUNDLE_VARIABLES.iter().map(|name| (name.into(), bundle.into()));
        trust.chain(self.secrets.iter().map(placeholder)).collect()
    }
}
