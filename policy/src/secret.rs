//! `--secret`: the use of a token, without the token.

use std::collections::BTreeSet;
use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Host, HostPattern, HostRule};

const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

/// The requests in which the launcher puts a variable's real value in place of its placeholder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretGrant {
    /// The variable that holds the token.
    pub name: String,
    pub host: Host,
    pub port: u16,
    /// Only this path and those beneath it. It has no final slash, so empty is every path.
    pub path: String,
    /// Only these HTTP methods. Empty is every method.
    pub methods: BTreeSet<String>,
}

/// Why some text is not a [`SecretGrant`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSecretGrant {
    #[error("it does not start with the name of a variable and `@`")]
    Name,
    #[error("it does not name one exact host")]
    Host,
    #[error("port 80 would carry the token unencrypted")]
    Unencrypted,
    #[error("its path has `..`, a query or a wildcard")]
    Path,
    #[error("its methods are not among {}", METHODS.join(", "))]
    Method,
}

impl FromStr for SecretGrant {
    type Err = BadSecretGrant;

    /// Reads `NAME@HOST[:PORT][/PATH][,METHOD]...`.
    fn from_str(text: &str) -> Result<Self, BadSecretGrant> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (name, rest) =
            text.split_once('@').filter(|(name, _)| is_name(name)).ok_or(BadSecretGrant::Name)?;
        let mut parts = rest.split(',').map(str::trim);
        let place = parts.next().unwrap_or_default();
        let place = place.strip_prefix("https://").unwrap_or(place);
        let (authority, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let rule = HostRule::parse(authority).ok().and_then(|mut rules| rules.pop());
        let Some(HostRule { pattern: HostPattern::Exact(host), port, .. }) = rule else {
            return Err(BadSecretGrant::Host);
        };
        if port == 80 && !host.is_loopback() {
            return Err(BadSecretGrant::Unencrypted);
        }
        if !is_plain(path) || path.contains(['?', '#', '*', ' ']) {
            return Err(BadSecretGrant::Path);
        }
        let methods: BTreeSet<_> = parts.map(str::to_ascii_uppercase).collect();
        if !methods.iter().all(|method| METHODS.contains(&method.as_str())) {
            return Err(BadSecretGrant::Method);
        }
        Ok(Self { name: name.into(), host, port, path: path.trim_end_matches('/').into(), methods })
    }
}

impl fmt::Display for SecretGrant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}:{}{}", self.name, self.host, self.port, self.path)?;
        self.methods.iter().try_for_each(|method| write!(f, ",{method}"))
    }
}

impl SecretGrant {
    /// Whether some requests to its host are outside it.
    pub fn is_narrowed(&self) -> bool {
        !self.path.is_empty() || !self.methods.is_empty()
    }

    /// Whether a request to its host is within it. `path` is as sent, without the query.
    pub fn allows(&self, method: &str, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.contains(method)) && self.covers_path(path)
    }

    /// Its host and port.
    pub fn rule(&self) -> HostRule {
        HostRule { pattern: HostPattern::Exact(self.host.clone()), port: self.port, inward: true }
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        let has_methods = !other.methods.is_empty() && other.methods.is_subset(&self.methods);
        (&self.name, &self.host, self.port) == (&other.name, &other.host, other.port)
            && (self.methods.is_empty() || has_methods)
            && self.covers_path(&other.path)
    }

    fn covers_path(&self, path: &str) -> bool {
        // npm writes the slash after a scope as `%2f`.
        let is_beneath = |rest: &str| {
            rest.is_empty() || ["/", "%2f", "%2F"].iter().any(|slash| rest.starts_with(slash))
        };
        self.path.is_empty()
            || path.strip_prefix(&self.path).is_some_and(is_beneath) && is_plain(path)
    }
}

/// Whether no server could read `path` as one that leads upwards, however it decodes and splits it.
fn is_plain(path: &str) -> bool {
    let Ok(decoded) = percent_decode_str(path).decode_utf8() else { return false };
    !decoded.contains(|it: char| it == '%' || it.is_control())
        && decoded.split(['/', '\\', ';']).all(|segment| segment.trim_end() != "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(text: &str) -> SecretGrant {
        text.parse().unwrap()
    }

    #[test]
    fn a_path_covers_whole_segments_and_no_way_upwards() {
        let narrow = grant("T@a.test/repos/me/,get");
        for path in ["/repos/me", "/repos/me/x/a..b", "/repos/me%2fx"] {
            assert!(narrow.allows("GET", path) && !narrow.allows("POST", path), "{path}");
        }
        let outside = "/ /repos/mean /repos%2fme /repos/me/../you /repos/me/%2e%2E/you \
            /repos/me/..%2fyou /repos/me/..;/you /repos/me/..\\you /repos/me/%252e%252e/you";
        for path in outside.split_whitespace() {
            assert!(!narrow.allows("GET", path), "{path}");
        }
    }

    #[test]
    fn a_grant_covers_only_narrower_ones() {
        let chain = ["T@a.test", "T@a.test/x", "T@a.test/x,GET,PUT", "T@a.test/x/y,GET"].map(grant);
        for (at, wide) in chain.iter().enumerate() {
            assert_eq!(grant(&wide.to_string()), *wide);
            for (other_at, other) in chain.iter().enumerate() {
                assert_eq!(wide.covers(other), at <= other_at, "{wide} and {other}");
            }
        }
        for other in ["U@a.test", "T@b.test", "T@a.test:8443"] {
            assert!(!chain[0].covers(&grant(other)), "{other}");
        }
    }
}
