//! The model provider that the user's plain Codex would use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use subjail_base::{Error, ErrorKind, Result};
use subjail_net::gateway::{Authorities, Credential, Provider, Token};
use toml::{Table, toml};
use url::Url;

use super::config::Config;
use super::host_codex::Answer;
use super::login::{self, Login, Saved};
use crate::files::{self, variable};
use crate::token_command::TokenCommand;

const API_URL: &str = "https://api.openai.com/v1";
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";

/// The keys of a provider that decide how Codex words its requests, and hold no secret.
const MANNER: &[&str] = &[
    "name",
    "capabilities",
    "request_max_retries",
    "stream_idle_timeout_ms",
    "stream_max_retries",
    "supports_standalone_web_search",
];

pub(super) struct Chosen {
    pub provider: Provider,
    /// The child's entry for the gateway, but for its address.
    pub manner: Table,
    /// `api` or `chatgpt`, if it takes the user's login.
    pub login: Option<&'static str>,
    /// Whether Codex may have other models for it than those that it ships with.
    pub has_own_models: bool,
}

/// One of `[model_providers]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    base_url: Option<String>,
    env_key: Option<String>,
    experimental_bearer_token: Option<String>,
    auth: Option<Auth>,
    requires_openai_auth: bool,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    query_params: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Auth {
    command: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    cwd: PathBuf,
    timeout_ms: Option<u64>,
    refresh_interval_ms: Option<u64>,
}

/// `account` is Codex's answer to `account/read`, if it was asked.
pub(super) fn choose(config: &Config, login: &Login, account: Option<&Answer>) -> Result<Chosen> {
    let id = config.provider_id();
    let table = definition(config)?;
    // The parser's own error quotes the value, which may be a key.
    let entry: Entry = table.clone().try_into().map_err(|_| {
        Error::new(
            ErrorKind::BadInput,
            format!("`[model_providers.{id}]` has a value of a wrong type"),
        )
    })?;
    let file = ["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"].into_iter().find_map(variable);
    let authorities = Authorities { variable: "CODEX_CA_CERTIFICATE", file: file.map(Into::into) };
    let (credential, kind, fix) = entry.credential(config, login, &authorities)?;

    let is_chatgpt = kind == Some("chatgpt");
    let default = if is_chatgpt { CHATGPT_URL } else { API_URL };
    let mut base_url = entry.base_url.clone().unwrap_or(default.into());
    let region = match account.filter(|_| is_chatgpt) {
        Some(account) => route_to_workspace(&mut base_url, config, account)?,
        None => None,
    };
    let query: Vec<_> = entry.query_params.iter().map(|(key, it)| format!("{key}={it}")).collect();
    let mut provider = Provider::new(&base_url, &query, authorities)?;
    provider
        .authenticate(credential, format!("the provider `{id}` rejects your credential; {fix}"));
    for (name, value) in &entry.http_headers {
        provider.add_header(name, value, false)?;
    }
    for (name, from) in &entry.env_http_headers {
        variable(from).iter().try_for_each(|value| provider.add_header(name, value, true))?;
    }
    region
        .iter()
        .try_for_each(|it| provider.add_header("x-openai-account-routing-override", it, false))?;

    let mut manner = files::only(&table, &[MANNER]);
    // Codex knows Azure by its address or by its name, and a child has only the name.
    if [".azure.", ".azure-api.", ".azurefd."].iter().any(|mark| base_url.contains(mark)) {
        manner.insert("name".into(), "Azure".into());
    }
    // Codex asks any provider for its models, but for a plain server on this machine.
    let is_local =
        ["http://localhost:", "http://127.0.0.1:"].iter().any(|it| base_url.starts_with(it));
    let has_own_models = !is_local
        || kind.is_some()
        || entry.auth.is_some()
        || table.contains_key("model_catalog_url");
    Ok(Chosen { provider, manner, login: kind, has_own_models })
}

/// The user's entry for their provider, over what Codex has built in.
fn definition(config: &Config) -> Result<Table> {
    let id = config.provider_id();
    let own = files::lookup(&config.all, &["model_providers", id]).and_then(|it| it.as_table());
    let has = |key| own.is_some_and(|own| own.contains_key(key));
    let unable = |what: &str| {
        Error::bad_input(
            format!("the provider `{id}` {what}, which the gateway cannot do"),
            "configure a provider that takes a bearer token, with `env_key` or `auth`",
        )
    };
    let local = |default_port: &str| {
        let port = variable("CODEX_OSS_PORT").unwrap_or(default_port.into());
        let url = variable("CODEX_OSS_BASE_URL").unwrap_or(format!("http://localhost:{port}/v1"));
        files::nested(&["base_url"], url)
    };
    match (id, own) {
        ("openai", _) => {
            let mut table = toml! {
                name = "OpenAI"
                requires_openai_auth = true
                [env_http_headers]
                OpenAI-Organization = "OPENAI_ORGANIZATION"
                OpenAI-Project = "OPENAI_PROJECT"
            };
            table.extend(config.text("openai_base_url").map(|url| ("base_url".into(), url.into())));
            Ok(table)
        }
        _ if id.starts_with("amazon-bedrock") || has("aws") => Err(unable("signs its requests")),
        _ if has("gateway_oauth") => Err(unable("logs in a second time with `gateway_oauth`")),
        ("gcp", own) => vertex(own.cloned().unwrap_or_default()),
        (_, Some(own)) => Ok(own.clone()),
        ("ollama", None) => Ok(local("11434")),
        ("lmstudio", None) => Ok(local("1234")),
        (_, None) => {
            Err(Error::new(ErrorKind::BadInput, format!("there is no `[model_providers.{id}]`")))
        }
    }
}

/// Google Cloud's Vertex AI, whose token comes from `gcloud`.
fn vertex(mut table: Table) -> Result<Table> {
    let setting =
        |key, name| table.get(key).and_then(|it| it.as_str()).map(Into::into).or(variable(name));
    let location = setting("location", "GOOGLE_CLOUD_LOCATION").unwrap_or("global".into());
    let url = setting("project_id", "GOOGLE_CLOUD_PROJECT").map(|project| {
        format!("https://aiplatform.googleapis.com/v1/projects/{project}/locations/{location}/publishers/openai/v1")
    });
    let mut defaults = toml! {
        auth = { command = "gcloud", args = ["auth", "application-default", "print-access-token"], timeout_ms = 30_000 }
        capabilities = { remote_compaction = "v2", external_web_access = false }
    };
    defaults.extend(url.map(|url| ("base_url".into(), url.into())));
    defaults.extend(std::mem::take(&mut table));
    if !defaults.contains_key("base_url") {
        return Err(Error::bad_input(
            "the provider `gcp` has no project",
            "set `model_providers.gcp.project_id`, or `GOOGLE_CLOUD_PROJECT`",
        ));
    }
    Ok(defaults)
}

/// Moves an address of ChatGPT's backend to where the user's workspace is served. Returns the
/// region that its requests must name. Like plain Codex, it sends nothing while that is unknown.
fn route_to_workspace(
    url: &mut String,
    config: &Config,
    account: &Answer,
) -> Result<Option<String>> {
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    let backends = [Some(CHATGPT_URL), config.text("chatgpt_base_url")];
    let Some(given) = Url::parse(url).ok() else { return Ok(None) };
    if backends.into_iter().flatten().all(|backend| origin(backend) != Some(given.origin())) {
        return Ok(None);
    }
    let account = account.as_ref().map_err(|cause| {
        Error::bad_input(
            format!("Codex cannot tell where your ChatGPT workspace is served: {cause}"),
            "check your connection, or run `codex login` again",
        )
    })?;
    let routing = &account["workspaceRouting"];
    if let Some(backend) = routing["backendOrigin"].as_str() {
        *url = format!("{}{}", backend.trim_end_matches('/'), &given[url::Position::BeforePath..]);
    }
    let region = routing["accountRoutingOverride"].as_str();
    Ok(region.filter(|&region| region != "NO_CONSTRAINT").map(Into::into))
}

impl Entry {
    /// The credential, the kind of login that it is, and how to get another.
    fn credential(
        &self,
        config: &Config,
        login: &Login,
        authorities: &Authorities,
    ) -> Result<(Option<Credential>, Option<&'static str>, String)> {
        let path = config.path().display().to_string();
        let fixed = |key: &str| Token::bearer(key).map(|token| Some(Credential::fixed(token)));
        let (credential, fix) = match (&self.env_key, &self.experimental_bearer_token, &self.auth) {
            (Some(name), ..) => {
                let key = variable(name).ok_or_else(|| {
                    let id = config.provider_id();
                    Error::bad_input(
                        format!(
                            "`{name}` is not set, and the provider `{id}` takes its key from it"
                        ),
                        format!("export `{name}`"),
                    )
                })?;
                (fixed(&key)?, format!("put a valid key in `{name}`"))
            }
            (_, Some(key), _) => {
                (fixed(key)?, format!("correct `experimental_bearer_token` in {path}"))
            }
            (.., Some(auth)) => {
                let command = TokenCommand {
                    setting: "the provider's `auth` command",
                    program: auth.command.clone(),
                    arguments: auth.args.clone(),
                    folder: Some(config.home.join(&auth.cwd))
                        .filter(|it| it.exists())
                        .unwrap_or("/".into()),
                    timeout: Duration::from_millis(auth.timeout_ms.unwrap_or(5000)),
                    lifetime: Duration::from_millis(auth.refresh_interval_ms.unwrap_or(300_000)),
                    to_token: Token::bearer,
                };
                let fix = format!("check what its `auth` command in {path} prints");
                (Some(Credential::renewed(command, None)), fix)
            }
            _ if self.requires_openai_auth => return of_login(login, authorities),
            _ => (None, format!("check its `env_key` or headers in {path}")),
        };
        Ok((credential, None, fix))
    }
}

fn of_login(
    login: &Login,
    authorities: &Authorities,
) -> Result<(Option<Credential>, Option<&'static str>, String)> {
    let (credential, kind) = match login.current()? {
        Saved::ApiKey(token) => (Credential::fixed(token), "api"),
        Saved::ChatGpt(token) => (Credential::renewed(login.clone(), Some(token)), "chatgpt"),
        Saved::AccessToken(secret) => {
            (Credential::fixed(login::access_token(&secret, authorities.clone())?), "chatgpt")
        }
        Saved::Unknown | Saved::Nothing => return Err(login.missing()),
    };
    let named =
        ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN"].into_iter().find(|it| variable(it).is_some());
    let fix =
        named.map_or("run `codex login`".into(), |name| format!("put a valid key in `{name}`"));
    Ok((Some(credential), Some(kind), fix))
}
