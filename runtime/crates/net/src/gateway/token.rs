//! A bearer token.

use std::time::SystemTime;

use subjail_base::{Error, Result};

/// Has no `Debug`, so that it cannot end up in a message.
#[derive(Clone, PartialEq)]
pub(super) struct Token {
    pub secret: String,
    /// The ChatGPT account, for a login.
    pub account: Option<String>,
    pub is_chatgpt: bool,
    /// When to stop using it.
    pub stale_at: Option<SystemTime>,
}

impl Token {
    pub fn new(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        if secret.is_empty() || secret.contains(char::is_control) {
            return Err(Error::bad_input(
                "the model provider's key is empty or has more than one line",
                "set the key again, with nothing around it",
            ));
        }
        Ok(Self { secret: secret.into(), account: None, is_chatgpt: false, stale_at: None })
    }

    pub fn is_usable(&self, rejected: Option<&Self>) -> bool {
        self.stale_at.is_none_or(|stale_at| SystemTime::now() < stale_at)
            && rejected.is_none_or(|rejected| rejected.secret != self.secret)
    }
}
