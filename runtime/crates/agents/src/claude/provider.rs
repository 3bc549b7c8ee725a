//! The provider and the key that the user's plain Claude Code would use.
//!
//! A subscription's login is never read or passed on, since Anthropic's terms forbid that to other
//! programs.

use std::time::Duration;

use subjail_base::{Error, Result};
use subjail_net::gateway::{Authorities, Credential, Provider, Token};

use super::config::{Config, text_of};
use crate::token_command::TokenCommand;

const API_URL: &str = "https://api.anthropic.com";
/// How the token of a subscription starts.
const SUBSCRIPTION_TOKEN: &str = "sk-ant-oat";
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const HELPER_LIFETIME_MS: u64 = 300_000;

pub(super) const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// Each switches to a cloud whose requests the gateway cannot sign.
pub(super) const CLOUDS: &[&str] =
    &["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

pub(super) fn base_url(config: &Config) -> String {
    config.variable(BASE_URL).unwrap_or(API_URL.into())
}

pub(super) fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].iter().any(|on| value.eq_ignore_ascii_case(on))
}

pub(super) fn choose(config: &Config) -> Result<Provider> {
    if let Some(cloud) = CLOUDS.iter().find(|it| config.variable(it).is_some_and(|it| is_on(&it))) {
        return Err(Error::bad_input(
            format!("`{cloud}` chooses a provider whose requests the gateway cannot sign"),
            "unset it, and use an API key, with `ANTHROPIC_BASE_URL` if you have a gateway of your own",
        ));
    }
    let variable = "NODE_EXTRA_CA_CERTS";
    let authorities = Authorities { variable, file: config.variable(variable).map(Into::into) };
    let mut provider = Provider::new(&base_url(config), &[], authorities)
        .map_err(|error| error.hint(format!("correct `{BASE_URL}`")))?;
    let headers = config.variable("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default();
    for (name, value) in headers.lines().filter_map(|line| line.split_once(':')) {
        provider.add_header(name.trim(), value.trim(), false)?;
    }
    let (credential, source) = credential(config)?;
    let rejection = format!("the provider rejects your credential; check `{source}`");
    provider.authenticate(Some(credential), rejection);
    Ok(provider)
}

/// The credential, and the name of where it comes from.
fn credential(config: &Config) -> Result<(Credential, &'static str)> {
    let sources: [(_, fn(&str) -> _); 2] =
        [("ANTHROPIC_AUTH_TOKEN", bearer), ("ANTHROPIC_API_KEY", api_key)];
    for (name, to_token) in sources {
        if let Some(secret) = config.variable(name) {
            return Ok((Credential::fixed(to_token(&secret)?), name));
        }
    }
    let script = text_of(config.all.get("apiKeyHelper")).filter(|script| !script.is_empty());
    let lifetime =
        config.variable("CLAUDE_CODE_API_KEY_HELPER_TTL_MS").and_then(|it| it.parse().ok());
    let command = TokenCommand {
        setting: "`apiKeyHelper`",
        program: "/bin/sh".into(),
        arguments: vec!["-c".into(), script.ok_or_else(no_key)?],
        folder: Some(config.home.clone()).filter(|home| home.is_dir()).unwrap_or("/".into()),
        timeout: HELPER_TIMEOUT,
        lifetime: Duration::from_millis(lifetime.unwrap_or(HELPER_LIFETIME_MS).max(1)),
        to_token: |secret| {
            let mut token = bearer(secret)?;
            token.headers.extend(api_key(secret)?.headers);
            Ok(token)
        },
    };
    Ok((Credential::renewed(command, None), "apiKeyHelper"))
}

fn bearer(secret: &str) -> Result<Token> {
    if secret.trim().starts_with(SUBSCRIPTION_TOKEN) {
        Err(no_key())
    } else {
        Token::bearer(secret)
    }
}

fn api_key(secret: &str) -> Result<Token> {
    let token = bearer(secret)?;
    Ok(Token { headers: vec![("x-api-key", token.secret.clone())], ..token })
}

fn no_key() -> Error {
    Error::bad_input(
        "Claude Code has no API key, and subjail never reads or relays a subscription's login, \
         which Anthropic's terms forbid",
        "set `ANTHROPIC_API_KEY`, or `apiKeyHelper` in your Claude Code settings",
    )
    .hint(
        "a subscriber can get a token with `claude setup-token` and grant it: `subjail run -w --env \
         CLAUDE_CODE_OAUTH_TOKEN --allow-host api.anthropic.com -- claude`. All in that jail can \
         then read the token, and its requests are neither checked nor counted",
    )
}
