//! Refuses a role that needs more than its task was given.

use subjail_base::{Error, Result};
use subjail_policy::{Host, Mode, Policy, Reach};
use toml::{Table, Value};
use url::Url;

use crate::codex::config::Config;
use crate::error::AgentError;
use crate::kind::Kind;
use crate::role::Role;

/// `is_confined` says that the caller is a jail or a sandboxed agent, and not the user.
pub(in crate::codex) fn check(
    role: &Role,
    config: &Config,
    policy: &Policy,
    is_confined: bool,
) -> Result<()> {
    let name = &role.name;
    if role
        .settings
        .get("model_provider")
        .is_some_and(|id| id.as_str() != Some(config.provider_id()))
    {
        let asked_by = format!("role `{name}`");
        return Err(AgentError::OtherProvider { agent: Kind::Codex, asked_by }.into());
    }
    if policy.mode == Mode::Full {
        return Ok(());
    }
    let guards_values = is_confined && role.is_private;
    let mut may_hold_secrets = ["shell_environment_policy", "hooks", "notify"].into_iter();
    if let Some(key) =
        may_hold_secrets.find(|key| guards_values && role.settings.contains_key(*key))
    {
        return Err(private_values(name, key));
    }
    for (server, entry) in table(role.settings.get("mcp_servers")) {
        let Some(entry) = entry.as_table() else { continue };
        if entry.get("enabled").and_then(Value::as_bool) == Some(false) {
            continue;
        }
        if let Some((need, flag)) = missing_host(entry, policy).or(missing_variable(entry, policy))
        {
            return Err(Error::refused(
                format!(
                    "MCP server `{server}` of role `{name}` needs {need}, which its task lacks"
                ),
                format!("add `{flag}`"),
            ));
        }
    }
    let mut servers = table(role.settings.get("mcp_servers")).map(|(_, entry)| entry);
    let literal = |entry: &Value| {
        ["env", "http_headers", "bearer_token"].into_iter().find(|key| entry.get(key).is_some())
    };
    match servers.find_map(literal) {
        Some(key) if guards_values => Err(private_values(name, key)),
        _ => Ok(()),
    }
}

fn private_values(role: &str, key: &str) -> Error {
    AgentError::PrivateValues { role: role.into(), key: key.into() }.into()
}

fn missing_host(server: &Table, policy: &Policy) -> Option<(String, String)> {
    let url = Url::parse(server.get("url")?.as_str()?).ok()?;
    let (host, port) = (url.host_str()?.parse().ok()?, url.port_or_known_default()?);
    let is_loopback = match &host {
        Host::Name(name) => name == "localhost",
        Host::Address(address) => address.is_loopback(),
    };
    let (is_granted, flag) = if is_loopback {
        (policy.network.host_ports.contains(&port), format!("--host-port {port}"))
    } else {
        (policy.network.reach(&host, port) != Reach::Denied, format!("--allow-host {host}:{port}"))
    };
    (!is_granted).then(|| (format!("the host `{host}:{port}`"), flag))
}

fn missing_variable(server: &Table, policy: &Policy) -> Option<(String, String)> {
    let headers = table(server.get("env_http_headers")).map(|(_, variable)| variable);
    let mut named = headers.chain(server.get("bearer_token_env_var")).filter_map(Value::as_str);
    let name = named.find(|name| !policy.env.contains(*name))?;
    Some((format!("the variable `{name}`"), format!("--env {name}")))
}

fn table(value: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    value.and_then(Value::as_table).into_iter().flatten()
}
