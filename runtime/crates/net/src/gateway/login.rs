//! The user's `codex login`. Only Codex itself, on the host, ever spends the refresh token.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use subjail_base::error::Context;
use subjail_base::{Error, Result};

use super::helper::run_helper;
use super::token::Token;

/// Well within the five minutes before expiry in which Codex refreshes unasked.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
const CODEX_TIMEOUT: Duration = Duration::from_secs(55);

pub(super) struct Login {
    pub home: PathBuf,
    pub codex: PathBuf,
    /// Whether the login may be in the system's keyring, where only Codex finds it.
    pub uses_keyring: bool,
}

impl Login {
    /// The token as it stands, stale or not.
    pub fn current(&self) -> Result<Token> {
        match self.saved()? {
            Some(token) => Ok(token),
            None => self.renew(None),
        }
    }

    /// A usable token. A refresh token works once, so all launchers take turns, and each first
    /// looks whether another, or the user's own Codex, has done the work.
    pub fn renew(&self, rejected: Option<&Token>) -> Result<Token> {
        let turn = File::open(&self.home).and_then(|folder| folder.lock().map(|()| folder));
        let _turn = turn.cannot_with(|| format!("lock {}", self.home.display()))?;
        let token = match self.saved()? {
            Some(token) => token,
            None => self.ask_codex(false)?,
        };
        if token.is_usable(rejected) || !token.is_chatgpt {
            return Ok(token);
        }
        let is_rejected = rejected.is_some_and(|rejected| rejected.secret == token.secret);
        let asked = self.ask_codex(is_rejected);
        match self.saved()? {
            Some(saved) if saved.is_usable(rejected) => Ok(saved),
            _ => asked.map(|asked| Token { account: token.account, ..asked }),
        }
    }

    /// `None` if only Codex can tell.
    fn saved(&self) -> Result<Option<Token>> {
        let path = self.home.join("auth.json");
        // Codex rewrites the file in place, so a reader can catch it half written.
        for pause_ms in [0, 20, 200] {
            std::thread::sleep(Duration::from_millis(pause_ms));
            let Some(text) = read_if_present(&path)? else {
                return if self.uses_keyring { Ok(None) } else { Err(self.not_logged_in()) };
            };
            let Ok(auth) = serde_json::from_str::<Value>(&text) else { continue };
            let key = auth["OPENAI_API_KEY"].as_str().filter(|_| auth["auth_mode"] != "chatgpt");
            return match (key, auth["tokens"]["access_token"].as_str()) {
                (Some(key), _) => Token::new(key).map(Some),
                (_, Some(jwt)) => {
                    chatgpt_token(jwt, auth["tokens"]["account_id"].as_str()).map(Some)
                }
                _ => Err(self.not_logged_in()),
            };
        }
        Err(Error::bad_input(format!("{} is not JSON", path.display()), "run `codex login` again"))
    }

    fn not_logged_in(&self) -> Error {
        Error::bad_input(
            format!("Codex is not logged in: {} holds no credential", self.home.display()),
            "run `codex login`, or set `CODEX_API_KEY`",
        )
    }

    fn ask_codex(&self, force_refresh: bool) -> Result<Token> {
        let mut command = Command::new(&self.codex);
        command.args(["--config", "features.plugins=false", "app-server"]);
        command.env("CODEX_HOME", &self.home).current_dir("/").stdin(Stdio::piped());
        let asked = run_helper(&mut command, CODEX_TIMEOUT, |it| auth_status(it, force_refresh));
        let (status, _) = asked.map_err(|cause| {
            let message = format!("Codex cannot refresh your login: {cause}");
            Error::bad_input(message, "run `codex login` again")
        })?;
        match status["authToken"].as_str() {
            Some(key) if status["authMethod"] == "apikey" => Token::new(key),
            Some(jwt) => chatgpt_token(jwt, None),
            None => Err(self.not_logged_in()),
        }
    }
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<String>> {
    match subjail_base::text::read_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| {
            let message = format!("cannot read {}: {cause}", path.display());
            Error::bad_input(message, "make it a UTF-8 text file that you can read")
        }),
    }
}

/// Asks a `codex app-server` for its token. It exits when this closes its input.
fn auth_status(server: &mut Child, force_refresh: bool) -> io::Result<Value> {
    let pipes = server.stdin.take().zip(server.stdout.take());
    let (mut input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let mut lines = BufReader::new(output).lines();
    let mut result_of = |id: u32| {
        for line in lines.by_ref() {
            let mut message: Value = serde_json::from_str(&line?).unwrap_or_default();
            if message["id"] == id && message.get("method").is_none() {
                return Ok(message["result"].take());
            }
        }
        Err(io::Error::other("it ended without an answer"))
    };
    let client = json!({"clientInfo": {"name": "subjail", "version": env!("CARGO_PKG_VERSION")}});
    writeln!(input, "{}", json!({"id": 1, "method": "initialize", "params": client}))?;
    result_of(1)?;
    writeln!(input, "{}", json!({"method": "initialized"}))?;
    let params = json!({"includeToken": true, "refreshToken": force_refresh});
    writeln!(input, "{}", json!({"id": 2, "method": "getAuthStatus", "params": params}))?;
    result_of(2)
}

fn chatgpt_token(jwt: &str, account: Option<&str>) -> Result<Token> {
    let payload = jwt.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    let claims: Value = serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default();
    let claimed = claims["https://api.openai.com/auth"]["chatgpt_account_id"].as_str();
    let lifetime = claims["exp"].as_u64().map(Duration::from_secs);
    Ok(Token {
        account: account.or(claimed).map(Into::into),
        is_chatgpt: true,
        stale_at: lifetime.and_then(|it| UNIX_EPOCH.checked_add(it.saturating_sub(EXPIRY_MARGIN))),
        ..Token::new(jwt)?
    })
}
