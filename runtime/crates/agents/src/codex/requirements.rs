//! What an administrator requires of Codex. A jailed child keeps each rule, or does not start.

use std::path::{Path, PathBuf};

use subjail_base::{Error, Result};
use subjail_policy::Policy;
use toml::{Table, Value};

use super::config::{SYSTEM_FILES, SYSTEM_FOLDER};
use super::settings::CARRIED;
use crate::error::AgentError;
use crate::files;
use crate::kind::Kind;

const ALLOW_FULL_ACCESS: &str = "Codex's own sandbox cannot start in a jail, which takes its place: \
    ask your administrator to allow `danger-full-access` and the approval policy `never`";

/// The keys of `requirements.toml` that the host keeps for a child, which has no login.
const KEPT_BY_THE_HOST: &[&str] = &[
    "allowed_chatgpt_workspaces",
    "allowed_login_methods",
    "allowed_model_providers",
    "chatgpt_base_url",
    "cli_auth_credentials_store",
    "log_dir",
    "model_catalog_json",
    "model_provider",
    "model_providers",
    "sqlite_home",
];

/// Codex's own answer to `configRequirements/read`, which joins the host's files and the
/// workspace's rules from the cloud.
#[derive(Default)]
pub(super) struct Requirements(pub Table);

impl Requirements {
    /// `login` is `api` or `chatgpt`, if the provider takes the user's login.
    pub fn check(&self, provider: &str, login: Option<&str>) -> Result<()> {
        let forbids_full_access = !self.allows("allowedSandboxModes", "danger-full-access")
            || !self.allows("allowedPermissionProfiles", ":danger-full-access");
        let use_plain = "use plain Codex, or ask your administrator to lift the rule";
        let rules = [
            (forbids_full_access, "keep it in its own sandbox", ALLOW_FULL_ACCESS),
            (
                !self.allows("allowedApprovalPolicies", "never"),
                "require approvals",
                ALLOW_FULL_ACCESS,
            ),
            (self.sets("network"), "send its commands through its own network proxy", use_plain),
            (self.sets("hooks"), "run hooks around its work", use_plain),
            (self.sets("otel"), "send telemetry to a collector", use_plain),
            (self.0.get("allowLocal") == Some(&false.into()), "forbid local tasks", use_plain),
            (
                !self.allows("allowedModelProviders", provider),
                "name other providers than yours",
                "choose an allowed one as `model_provider`",
            ),
            (
                login.is_some_and(|login| !self.allows("allowedLoginMethods", login)),
                "require another kind of login",
                "run `codex login` again, and unset `CODEX_API_KEY`",
            ),
        ];
        rules
            .into_iter()
            .find(|rule| rule.0)
            .map_or(Ok(()), |(_, rule, fix)| Err(refusal(rule, fix)))
    }

    pub fn check_policy(&self, policy: &Policy) -> Result<()> {
        if policy.network.web_search && !self.allows("allowedWebSearchModes", "live") {
            return Err(refusal("limit its web search", "drop `--web-search`"));
        }
        Ok(())
    }

    /// The rules that are settings of the child's. It cannot fetch those from the cloud itself.
    pub fn for_child(&self, user: &Table) -> Table {
        let mut layer = Table::new();
        for (rule, key) in
            [("featureRequirements", "features"), ("allowLoginShell", "allow_login_shell")]
        {
            layer.extend(self.0.get(rule).map(|value| (key.to_owned(), value.clone())));
        }
        let from_file = read_system_file("requirements.toml")
            .is_some_and(|(_, file)| file.contains_key("additional_developer_instructions"));
        if let Some(required) = self.0.get("additionalDeveloperInstructions").filter(|_| !from_file)
        {
            let parts = [user.get("developer_instructions"), Some(required)];
            let parts: Vec<_> = parts.into_iter().flatten().filter_map(Value::as_str).collect();
            layer.insert("developer_instructions".into(), parts.join("\n\n").into());
        }
        layer
    }

    /// The region that requests must be served in.
    pub fn residency(&self) -> Option<&str> {
        self.0.get("enforceResidency")?.as_str()
    }

    fn allows(&self, rule: &str, choice: &str) -> bool {
        match self.0.get(rule) {
            Some(Value::Array(allowed)) => allowed.contains(&choice.into()),
            Some(Value::Table(allowed)) => allowed.get(choice) == Some(&true.into()),
            _ => true,
        }
    }

    fn sets(&self, rule: &str) -> bool {
        fn has_content(value: &Value) -> bool {
            match value {
                Value::Table(fields) => fields.values().any(has_content),
                Value::Array(items) => !items.is_empty(),
                other => other.as_bool() != Some(false),
            }
        }
        self.0.get(rule).is_some_and(has_content)
    }
}

/// The administrator's files as a child gets them. Its rules stay. The provider goes, since that
/// would lead past the gateway, and so do the defaults, which are merged into the child's own file.
pub(super) fn system_files() -> Vec<(PathBuf, Vec<u8>)> {
    let for_child = |(path, mut file): (PathBuf, Table)| {
        match path.file_name().and_then(|name| name.to_str()) {
            Some("requirements.toml") => file.retain(|key, _| !KEPT_BY_THE_HOST.contains(&key)),
            Some("managed_config.toml") => file = files::only(&file, &[CARRIED, &["features"]]),
            _ => file.clear(),
        }
        (path, file.to_string().into_bytes())
    };
    SYSTEM_FILES.into_iter().filter_map(read_system_file).map(for_child).collect()
}

/// The host's Codex has read these files before, and failed if one is broken.
fn read_system_file(name: &str) -> Option<(PathBuf, Table)> {
    let path = Path::new(SYSTEM_FOLDER).join(name);
    Some((path.clone(), files::read_toml(&path).ok()??))
}

fn refusal(rule: &str, fix: &str) -> Error {
    AgentError::AdministratorRule { agent: Kind::Codex, rule: rule.into(), fix: fix.into() }.into()
}
