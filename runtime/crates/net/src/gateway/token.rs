//! A key or token, and the headers that carry it.

use std::time::SystemTime;

use subjail_base::{Error, Result};

/// Has no `Debug`, so that it cannot end up in a message.
#[derive(Clone, PartialEq)]
pub struct Token {
    pub secret: String,
    /// Sent with each request. They hold the secret, and whatever belongs to it.
    pub headers: Vec<(&'static str, String)>,
    /// When to stop using it.
    pub stale_at: Option<SystemTime>,
}

impl Token {
    /// `secret`, sent as `Authorization: Bearer`.
    pub fn bearer(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        if secret.is_empty() || secret.contains(char::is_control) {
            return Err(Error::bad_input(
                "the model provider's key is empty or has more than one line",
                "set the key again, with nothing around it",
            ));
        }
        let headers = vec![("authorization", format!("Bearer {secret}"))];
        Ok(Self { secret: secret.into(), headers, stale_at: None })
    }

    pub fn is_usable(&self, rejected: Option<&Self>) -> bool {
        self.stale_at.is_none_or(|stale_at| SystemTime::now() < stale_at)
            && rejected.is_none_or(|rejected| rejected.secret != self.secret)
    }
}
