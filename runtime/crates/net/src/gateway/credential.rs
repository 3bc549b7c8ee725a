//! The provider's bearer token: where it comes from, and when it is fetched again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use subjail_base::Result;
use subjail_base::threads::lock;

use super::login::Login;
use super::token::Token;
use super::token_command::TokenCommand;

/// After one renewal, its result stands this long. A provider that rejects every token, or a
/// login that is gone, then costs one renewal and not one for each retry of each child.
const SETTLING_TIME: Duration = Duration::from_secs(30);

enum Source {
    Fixed(Token),
    Command(TokenCommand),
    Login(Login),
}

pub(super) struct Credential {
    source: Source,
    current: Mutex<Option<Token>>,
    /// Held while renewing.
    last_renewal: Mutex<Option<(Instant, Result<Token>)>>,
}

impl Credential {
    fn new(source: Source, token: Option<Token>) -> Self {
        Self { source, current: token.into(), last_renewal: None.into() }
    }

    pub fn fixed(key: &str) -> Result<Self> {
        Ok(Self::new(Source::Fixed(Token::new(key)?), None))
    }

    pub fn command(command: TokenCommand) -> Self {
        Self::new(Source::Command(command), None)
    }

    pub fn login(login: Login) -> Result<Self> {
        let token = login.current()?;
        Ok(Self::new(Source::Login(login), Some(token)))
    }

    pub fn is_chatgpt(&self) -> bool {
        lock(&self.current).as_ref().is_some_and(|token| token.is_chatgpt)
    }

    /// The token to send, if getting it takes no waiting.
    pub fn at_hand(&self, rejected: Option<&Token>) -> Option<Token> {
        match &self.source {
            Source::Fixed(token) => Some(token.clone()),
            _ => lock(&self.current).clone().filter(|token| token.is_usable(rejected)),
        }
    }

    /// Blocks while this or another caller gets a new token.
    pub fn renew(&self, rejected: Option<&Token>) -> Result<Token> {
        let mut last_renewal = lock(&self.last_renewal);
        if let Some(token) = self.at_hand(rejected) {
            return Ok(token);
        }
        if let Some((when, result)) = &*last_renewal
            && when.elapsed() < SETTLING_TIME
            && (result.is_err() || matches!(self.source, Source::Login(_)))
        {
            return result.clone();
        }
        let result = match &self.source {
            Source::Command(command) => command.run(),
            Source::Login(login) => login.renew(rejected),
            Source::Fixed(token) => Ok(token.clone()),
        };
        if let Ok(token) = &result {
            *lock(&self.current) = Some(token.clone());
        }
        last_renewal.insert((Instant::now(), result)).1.clone()
    }
}
