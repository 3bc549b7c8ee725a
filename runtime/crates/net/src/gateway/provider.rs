//! The user's model provider, as their Codex configuration describes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use serde::Deserialize;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};

use super::credential::Credential;
use super::login::{Login, read_if_present};
use super::secrets::Secrets;
use super::token_command::TokenCommand;

const API_URL: &str = "https://api.openai.com/v1";
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";
/// A header or query parameter with one of these in its name holds a credential.
const SECRET_WORDS: &[&str] = &["auth", "code", "cookie", "key", "pass", "secret", "sig", "token"];

/// The user's model provider and the way to its credential.
pub struct Provider {
    /// Where requests go, with the provider's query.
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) credential: Option<Arc<Credential>>,
    /// The credentials among `url` and `headers`.
    pub(super) secrets: Secrets,
    pub(super) is_openai: bool,
    /// Says that the provider turned the credential down, and how to get another.
    pub(super) rejection: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    model_provider: Option<String>,
    openai_base_url: Option<String>,
    cli_auth_credentials_store: Option<String>,
    profile: Option<String>,
    profiles: BTreeMap<String, Config>,
    model_providers: BTreeMap<String, Entry>,
}

/// One of `[model_providers]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    base_url: Option<String>,
    env_key: Option<String>,
    experimental_bearer_token: Option<String>,
    auth: Option<TokenCommand>,
    aws: Option<toml::Table>,
    requires_openai_auth: bool,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    query_params: BTreeMap<String, String>,
}

impl Provider {
    /// Reads the user's Codex configuration. `codex` is the host's binary, which refreshes a login.
    pub fn load(home: PathBuf, codex: &Path) -> Result<Arc<Self>> {
        type Files = [Option<String>; 2];
        /// Kept while the files stay the same, so that a fan-out shares one token.
        static LAST: Mutex<Option<(Files, Arc<Provider>)>> = Mutex::new(None);

        let path = home.join("config.toml");
        let files = [read_if_present(&path)?, read_if_present(&home.join("auth.json"))?];
        let mut last = lock(&LAST);
        if let Some((_, provider)) = last.as_ref().filter(|(read, _)| *read == files) {
            return Ok(provider.clone());
        }
        let config = parse(&path, files[0].as_deref().unwrap_or_default())?;
        let uses_keyring =
            matches!(config.cli_auth_credentials_store.as_deref(), Some("keyring" | "auto"));
        let login = Login { home, codex: codex.to_owned(), uses_keyring };
        let provider = Arc::new(Self::configured(config, login).map_err(|error| {
            if error.hints.is_empty() {
                error.hint(format!("correct {}", path.display()))
            } else {
                error
            }
        })?);
        *last = Some((files, provider.clone()));
        Ok(provider)
    }

    fn configured(mut config: Config, login: Login) -> Result<Self> {
        let profile = config.profile.as_ref().and_then(|name| config.profiles.remove(name));
        let id = profile.and_then(|profile| profile.model_provider).or(config.model_provider);
        let id = id.as_deref().unwrap_or("openai");
        let entry = match (id, config.model_providers.remove(id)) {
            ("openai", _) => Entry::openai(config.openai_base_url),
            ("amazon-bedrock", _) | (_, Some(Entry { aws: Some(_), .. })) => {
                return Err(Error::bad_input(
                    format!("the provider `{id}` signs its requests, which the gateway cannot do"),
                    "configure a provider that takes a bearer token, with `env_key`",
                ));
            }
            (_, Some(entry)) => entry,
            ("ollama", None) => Entry::local(11434),
            ("lmstudio", None) => Entry::local(1234),
            (_, None) => return Err(invalid(format!("there is no `[model_providers.{id}]`"))),
        };
        let fix = entry.way_to_another_key(&login.home.join("config.toml"));
        let credential = entry.credential(id, login)?;
        let is_chatgpt = credential.as_ref().is_some_and(Credential::is_chatgpt);
        let mut secrets = Secrets::default();
        Ok(Self {
            url: entry.url(if is_chatgpt { CHATGPT_URL } else { API_URL }, &mut secrets)?,
            headers: entry.headers(&mut secrets)?,
            credential: credential.map(Arc::new),
            secrets,
            is_openai: id == "openai",
            rejection: format!("the provider `{id}` rejects your credential; {fix}"),
        })
    }
}

impl Entry {
    fn openai(base_url: Option<String>) -> Self {
        let headers =
            [("OpenAI-Organization", "OPENAI_ORGANIZATION"), ("OpenAI-Project", "OPENAI_PROJECT")];
        Self {
            base_url: base_url.filter(|url| !url.is_empty()),
            requires_openai_auth: true,
            env_http_headers: headers.map(|(name, from)| (name.into(), from.into())).into(),
            ..Self::default()
        }
    }

    fn local(default_port: u16) -> Self {
        let port = variable("CODEX_OSS_PORT").unwrap_or_else(|| default_port.to_string());
        let base_url = variable("CODEX_OSS_BASE_URL");
        let base_url = base_url.unwrap_or_else(|| format!("http://localhost:{port}/v1"));
        Self { base_url: Some(base_url), ..Self::default() }
    }

    fn credential(&self, id: &str, login: Login) -> Result<Option<Credential>> {
        let key = match (&self.env_key, &self.experimental_bearer_token, &self.auth) {
            (Some(name), ..) => variable(name).ok_or_else(|| {
                Error::bad_input(
                    format!("`{name}` is not set, and the provider `{id}` takes its key from it"),
                    format!("export `{name}`"),
                )
            })?,
            (_, Some(token), _) => token.clone(),
            (.., Some(command)) => {
                return Ok(Some(Credential::command(command.starting_from(&login.home))));
            }
            _ if !self.requires_openai_auth => return Ok(None),
            _ => match variable("CODEX_API_KEY") {
                Some(key) => key,
                None => return Credential::login(login).map(Some),
            },
        };
        Credential::fixed(&key).map(Some)
    }

    fn way_to_another_key(&self, config: &Path) -> String {
        let config = config.display();
        match (&self.env_key, &self.experimental_bearer_token, &self.auth) {
            (Some(name), ..) => format!("put a valid key in `{name}`"),
            (_, Some(_), _) => format!("correct `experimental_bearer_token` in {config}"),
            (.., Some(_)) => format!("check what its `auth` command in {config} prints"),
            _ if !self.requires_openai_auth => {
                format!("check its `env_key` or headers in {config}")
            }
            _ if variable("CODEX_API_KEY").is_some() => "put a valid key in `CODEX_API_KEY`".into(),
            _ => "run `codex login`".into(),
        }
    }

    fn url(&self, default_base: &str, secrets: &mut Secrets) -> Result<Uri> {
        // The text is left out of the error, since it may hold a key.
        let bad = || invalid("the provider's `base_url` is not an `http(s)://HOST/PATH` address");
        let base = self.base_url.as_deref().unwrap_or(default_base);
        let mut url = url::Url::parse(base).map_err(|_| bad())?;
        if !matches!(url.scheme(), "http" | "https") || url.authority().contains('@') {
            return Err(bad());
        }
        url.set_path(&format!("{}/responses", url.path().trim_end_matches('/')));
        // Codex writes these as they are, without encoding them.
        let pairs = self.query_params.iter().map(|(name, value)| format!("{name}={value}"));
        let query: Vec<_> = url.query().map(str::to_owned).into_iter().chain(pairs).collect();
        url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        let written = query.iter().filter_map(|pair| pair.split_once('='));
        written.filter(|(name, _)| is_secret(name)).for_each(|(_, value)| secrets.add(value));
        url.query_pairs().filter(|(name, _)| is_secret(name)).for_each(|(_, it)| secrets.add(&it));
        url.as_str().parse().map_err(|_| bad())
    }

    fn headers(&self, secrets: &mut Secrets) -> Result<HeaderMap> {
        let written = self.http_headers.iter().map(|(name, value)| (name, value.clone()));
        let from_variables = self.env_http_headers.iter();
        let from_variables =
            from_variables.filter_map(|(name, from)| Some((name, variable(from)?)));
        let mut headers = HeaderMap::new();
        for (name, value) in written.chain(from_variables) {
            if is_secret(name) || self.env_http_headers.contains_key(name) {
                secrets.add(&value);
            }
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let bad = || invalid(format!("the provider's header `{name}` is not valid in HTTP"));
            headers.extend([header.ok_or_else(bad)?]);
        }
        Ok(headers)
    }
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(subjail_base::ErrorKind::BadInput, message)
}

/// The parser's own error quotes the line or the value, which may be a key.
fn parse(path: &Path, text: &str) -> Result<Config> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Error::bad_input(
            format!("line {line} of {} is not valid Codex configuration", path.display()),
            "correct that line",
        )
    })
}
