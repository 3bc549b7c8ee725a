//! The provider's bearer token: where it comes from, and when it is fetched again.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal};
use serde::Deserialize;

use super::login::Login;
use crate::{Error, Result};

/// After one renewal, its result stands this long. A provider that rejects every token, or a
/// login that is gone, then costs one renewal and not one for each retry of each child.
const SETTLING_TIME: Duration = Duration::from_secs(30);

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

/// A provider's `auth`: a program that prints a token.
#[derive(Clone, Deserialize)]
pub(super) struct TokenCommand {
    command: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    cwd: Option<PathBuf>,
    timeout_ms: Option<u64>,
    /// Zero keeps a token until it is rejected.
    refresh_interval_ms: Option<u64>,
}

enum Source {
    Fixed,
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
        Ok(Self::new(Source::Fixed, Some(Token::new(key)?)))
    }

    /// The command never runs in the workspace, whose files may be a child's.
    pub fn command(command: &TokenCommand, codex_home: &Path) -> Self {
        let cwd = codex_home.join(command.cwd.as_deref().unwrap_or(Path::new("")));
        Self::new(Source::Command(TokenCommand { cwd: Some(cwd), ..command.clone() }), None)
    }

    pub fn login(login: Login) -> Result<Self> {
        let token = login.current()?;
        Ok(Self::new(Source::Login(login), Some(token)))
    }

    pub fn is_chatgpt(&self) -> bool {
        self.current().is_some_and(|token| token.is_chatgpt)
    }

    fn current(&self) -> Option<Token> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The token to send, if getting it takes no waiting.
    pub fn at_hand(&self, rejected: Option<&Token>) -> Option<Token> {
        let is_fixed = matches!(self.source, Source::Fixed);
        self.current().filter(|token| is_fixed || token.is_usable(rejected))
    }

    /// Blocks while this or another caller gets a new token.
    pub fn renew(&self, rejected: Option<&Token>) -> Result<Token> {
        let mut last_renewal = self.last_renewal.lock().unwrap_or_else(PoisonError::into_inner);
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
            Source::Fixed => Token::new(""),
        };
        if let Ok(token) = &result {
            *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(token.clone());
        }
        last_renewal.insert((Instant::now(), result)).1.clone()
    }
}

impl TokenCommand {
    fn run(&self) -> Result<Token> {
        let cwd = self.cwd.clone().unwrap_or_default();
        let is_path = self.command.components().count() > 1;
        let mut command =
            Command::new(if is_path { cwd.join(&self.command) } else { self.command.clone() });
        command.args(&self.args).current_dir(cwd).stdin(Stdio::null());
        let limit = Duration::from_millis(self.timeout_ms.unwrap_or(5000));
        let printed = run_helper(&mut command, limit, |child| {
            let mut printed = String::new();
            child
                .stdout
                .take()
                .map(|out| out.take(1 << 20).read_to_string(&mut printed))
                .transpose()?;
            Ok(printed)
        });
        let printed = printed.and_then(|(printed, status)| {
            if status.success() { Ok(printed) } else { Err(io::Error::other(status.to_string())) }
        });
        let printed = printed.map_err(|cause| {
            Error::bad_input(
                format!("the provider's `auth` command failed: {cause}"),
                "run it by hand to see why",
            )
        })?;
        let interval = Duration::from_millis(self.refresh_interval_ms.unwrap_or(300_000));
        let stale_at = SystemTime::now().checked_add(interval).filter(|_| !interval.is_zero());
        Ok(Token { stale_at, ..Token::new(&printed)? })
    }
}

/// Runs a program of the host while `talk` reads its output, and kills it after `limit`.
pub(super) fn run_helper<T>(
    command: &mut Command,
    limit: Duration,
    talk: impl FnOnce(&mut Child) -> io::Result<T>,
) -> io::Result<(T, std::process::ExitStatus)> {
    // Its errors may quote a credential. In a group of its own, Ctrl-C does not cut a refresh.
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn()?;
    let group = Pid::from_child(&child);
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|threads| {
        let watchdog = threads.spawn(move || {
            is_done.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout)
                && rustix::process::kill_process_group(group, Signal::KILL).is_ok()
        });
        let said = talk(&mut child);
        let status = child.wait();
        drop(done);
        if watchdog.join().unwrap_or(false) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok((said?, status?))
    })
}
