//! The user's `codex login`. Only Codex itself, on the host, ever spends the refresh token.

use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_net::gateway::{Authorities, Provider, Token, TokenSource};

use super::config::Config;
use super::host_codex::HostCodex;
use crate::files::{read_if_present, variable};

/// Well within the five minutes before expiry in which Codex refreshes unasked.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
/// Those five minutes, and time for a question to Codex.
const REFRESH_WINDOW: Duration = Duration::from_secs(7 * 60);
const ACCOUNT_HEADER: &str = "chatgpt-account-id";
const AUTH_CLAIMS: &str = "https://api.openai.com/auth";

/// What the user is logged in with.
pub(super) enum Saved {
    ApiKey(Token),
    ChatGpt(Token),
    /// A personal access token, which stands for a ChatGPT account and is never refreshed.
    AccessToken(String),
    /// It may be in the system's keyring, where only Codex finds it.
    Unknown,
    Nothing,
}

#[derive(Clone)]
pub(super) struct Login {
    codex: HostCodex,
    uses_keyring: bool,
}

impl Login {
    pub fn new(codex: &HostCodex, config: &Config) -> Self {
        let store = config.text("cli_auth_credentials_store");
        Self { codex: codex.clone(), uses_keyring: matches!(store, Some("keyring" | "auto")) }
    }

    /// The login as it stands, stale or not. The variables outrank the file, as in `codex exec`.
    pub fn saved(&self) -> Result<Saved> {
        if let Some(key) = variable("CODEX_API_KEY") {
            return Token::bearer(&key).map(Saved::ApiKey);
        }
        if let Some(token) = variable("CODEX_ACCESS_TOKEN") {
            return Ok(Saved::AccessToken(token));
        }
        let path = self.codex.home.join("auth.json");
        // Codex rewrites the file in place, so a reader can catch it half written.
        for pause_ms in [0, 20, 200] {
            std::thread::sleep(Duration::from_millis(pause_ms));
            let Some(text) = read_if_present(&path)? else {
                return Ok(if self.uses_keyring { Saved::Unknown } else { Saved::Nothing });
            };
            if let Ok(auth) = serde_json::from_str(&text) {
                return read_saved(&auth);
            }
        }
        Err(Error::bad_input(format!("{} is not JSON", path.display()), "run `codex login` again"))
    }

    /// The same, asking Codex if only it can tell.
    pub fn current(&self) -> Result<Saved> {
        match self.saved()? {
            Saved::Unknown => self.lock().and_then(|_lock| self.ask_codex(false)),
            saved => Ok(saved),
        }
    }

    /// Takes the lock if a start of Codex might refresh the login.
    pub fn lock_if_expiring(&self) -> Result<Option<File>> {
        let is_expiring = || match self.saved() {
            Ok(Saved::ChatGpt(token)) => {
                token.stale_at.is_none_or(|at| at < SystemTime::now() + REFRESH_WINDOW)
            }
            saved => matches!(saved, Ok(Saved::Unknown)),
        };
        // Whoever held the lock may have refreshed it, and then nobody need wait for this launcher.
        Ok(is_expiring().then(|| self.lock()).transpose()?.filter(|_| is_expiring()))
    }

    /// A refresh token works once, and Codex takes no lock, so all launchers share this one.
    fn lock(&self) -> Result<File> {
        let home = &self.codex.home;
        let locked = File::open(home).and_then(|folder| folder.lock().map(|()| folder));
        locked.cannot_with(|| format!("lock {}", home.display()))
    }

    pub fn missing(&self) -> Error {
        Error::bad_input(
            format!("Codex is not logged in: {} holds no credential", self.codex.home.display()),
            "run `codex login`, or set `CODEX_API_KEY`",
        )
    }

    fn ask_codex(&self, force_refresh: bool) -> Result<Saved> {
        let params = json!({"includeToken": true, "refreshToken": force_refresh});
        let asked = self.codex.ask([("getAuthStatus", params)]).map_err(|it| it.to_string());
        let status = asked.and_then(|[status]| status).map_err(|cause| {
            let message = format!("Codex cannot refresh your login: {cause}");
            Error::bad_input(message, "run `codex login` again")
        })?;
        match status["authToken"].as_str() {
            Some(key) if status["authMethod"] == "apikey" => Token::bearer(key).map(Saved::ApiKey),
            Some(jwt) => chatgpt_token(jwt, &Value::Null).map(Saved::ChatGpt),
            None => Ok(Saved::Nothing),
        }
    }
}

impl TokenSource for Login {
    /// Looks first whether another launcher, or the user's own Codex, has refreshed the login.
    fn fetch(&self, rejected: Option<&Token>) -> Result<Token> {
        let _lock = self.lock()?;
        let saved = match self.saved()? {
            Saved::Unknown => self.ask_codex(false)?,
            saved => saved,
        };
        let old = match saved {
            Saved::ChatGpt(token) if !token.is_usable(rejected) => token,
            Saved::ChatGpt(token) | Saved::ApiKey(token) => return Ok(token),
            _ => return Err(self.missing()),
        };
        let asked = self.ask_codex(rejected.is_some_and(|rejected| rejected.secret == old.secret));
        match (self.saved()?, asked) {
            (Saved::ChatGpt(saved), _) if saved.is_usable(rejected) => Ok(saved),
            (_, Ok(Saved::ChatGpt(asked))) => Ok(asked),
            (_, asked) => Err(asked.err().unwrap_or_else(|| self.missing())),
        }
    }

    fn is_costly(&self) -> bool {
        true
    }
}

fn read_saved(auth: &Value) -> Result<Saved> {
    let key = auth["OPENAI_API_KEY"].as_str().filter(|_| auth["auth_mode"] != "chatgpt");
    let tokens = &auth["tokens"];
    match (auth["personal_access_token"].as_str(), key, tokens["access_token"].as_str()) {
        (Some(token), ..) => Ok(Saved::AccessToken(token.into())),
        (_, Some(key), _) => Token::bearer(key).map(Saved::ApiKey),
        (.., Some(jwt)) => chatgpt_token(jwt, tokens).map(Saved::ChatGpt),
        // The token of an agent identity, which is refused once it is needed.
        _ if !auth["agent_identity"].is_null() => Ok(Saved::AccessToken(String::new())),
        _ => Ok(Saved::Nothing),
    }
}

/// `saved` is what the login file holds beside the token.
fn chatgpt_token(jwt: &str, saved: &Value) -> Result<Token> {
    let claims = claims_of(jwt);
    let identity = saved["id_token"].as_str().map_or_else(|| claims.clone(), claims_of);
    let mut account = identity[AUTH_CLAIMS].as_object().cloned().unwrap_or_default();
    let id = [&saved["account_id"], &claims[AUTH_CLAIMS]["chatgpt_account_id"]];
    account.extend(
        id.into_iter()
            .find(|id| id.is_string())
            .map(|id| ("chatgpt_account_id".into(), id.clone())),
    );
    let lifetime = claims["exp"].as_u64().map(Duration::from_secs);
    let stale_at = lifetime.and_then(|it| UNIX_EPOCH.checked_add(it.saturating_sub(EXPIRY_MARGIN)));
    Ok(for_account(Token { stale_at, ..Token::bearer(jwt)? }, &account.into()))
}

/// Asks OpenAI which account a personal access token stands for, as Codex does at each start.
pub(super) fn access_token(secret: &str, authorities: Authorities) -> Result<Token> {
    if !secret.starts_with("at-") {
        return Err(Error::bad_input(
            "Codex is logged in as an agent identity, which signs its requests, and the gateway cannot do that",
            "use a personal access token, an API key or `codex login`",
        ));
    }
    let base = variable("CODEX_AUTHAPI_BASE_URL");
    let base = base.as_deref().unwrap_or("https://auth.openai.com/api/accounts");
    let token = Token::bearer(secret)?;
    let about =
        Provider::new(base, &[], authorities)?.get("/v1/user-auth-credential/whoami", &token)?;
    let about = about.ok_or_else(|| {
        Error::bad_input("OpenAI rejects Codex's access token", "log in with a valid one")
    })?;
    Ok(for_account(token, &serde_json::from_slice(&about).cannot("read the token's account")?))
}

fn for_account(mut token: Token, account: &Value) -> Token {
    token
        .headers
        .extend(account["chatgpt_account_id"].as_str().map(|id| (ACCOUNT_HEADER, id.into())));
    if account["chatgpt_account_is_fedramp"] == true {
        token.headers.push(("x-openai-fedramp", "true".into()));
    }
    token
}

fn claims_of(jwt: &str) -> Value {
    let payload = jwt.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}
