//! The provider's token: where it comes from, and when it is fetched again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use subjail_base::Result;
use subjail_base::threads::lock;

use super::token::Token;

/// The result of a renewal is reused for this long. A login that is gone then costs one renewal,
/// and not one for each retry of each child.
const REUSED_FOR: Duration = Duration::from_secs(30);

/// Where new tokens come from.
pub trait TokenSource: Send + Sync {
    /// Blocks until it has a token. `rejected` is one that the provider has just turned down.
    fn fetch(&self, rejected: Option<&Token>) -> Result<Token>;

    /// Whether a fetch spends something, so that it is not repeated even for a rejected token.
    fn is_costly(&self) -> bool {
        false
    }
}

pub struct Credential {
    /// `None` for a key that never changes.
    source: Option<Box<dyn TokenSource>>,
    current: Mutex<Option<Token>>,
    /// Held while renewing.
    last_renewal: Mutex<Option<(Instant, Result<Token>)>>,
}

impl Credential {
    pub fn fixed(token: Token) -> Self {
        Self { source: None, current: Some(token).into(), last_renewal: None.into() }
    }

    /// Starts with `current`, if there is one, and asks `source` when that is of no more use.
    pub fn renewed(source: impl TokenSource + 'static, current: Option<Token>) -> Self {
        Self { source: Some(Box::new(source)), current: current.into(), last_renewal: None.into() }
    }

    /// The token to send, if getting it takes no waiting.
    pub(super) fn ready(&self, rejected: Option<&Token>) -> Option<Token> {
        let current = lock(&self.current).clone();
        current.filter(|token| self.source.is_none() || token.is_usable(rejected))
    }

    /// Blocks while this or another caller gets a new token.
    pub(super) fn renew(&self, rejected: Option<&Token>) -> Result<Option<Token>> {
        let mut last_renewal = lock(&self.last_renewal);
        let (None, Some(source)) = (self.ready(rejected), &self.source) else {
            return Ok(lock(&self.current).clone());
        };
        if let Some((when, result)) = &*last_renewal
            && when.elapsed() < REUSED_FOR
            && (result.is_err() || source.is_costly())
        {
            return result.clone().map(Some);
        }
        let result = source.fetch(rejected);
        if let Ok(token) = &result {
            *lock(&self.current) = Some(token.clone());
        }
        last_renewal.insert((Instant::now(), result)).1.clone().map(Some)
    }
}
