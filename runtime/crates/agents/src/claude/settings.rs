//! What a jail fixes of Claude Code's settings and variables.

use std::ffi::OsString;

use subjail_base::Result;
use subjail_policy::Policy;
use toml::{Table, Value, toml};

use super::provider::{BASE_URL, CLOUDS};
use crate::error::AgentError;
use crate::files::{Reserved, lookup, merge, nested};
use crate::kind::Kind;

/// Where the gateway serves Claude Code.
pub(super) const PREFIX: &str = "/anthropic";

/// The user's settings that a child gets. None can hold a credential or start a program.
pub(super) const CARRIED: &[&str] = &[
    "alwaysThinkingEnabled",
    "attribution",
    "availableModels",
    "claudeMdExcludes",
    "editorMode",
    "effortLevel",
    "includeCoAuthoredBy",
    "includeGitInstructions",
    "language",
    "model",
    "modelOverrides",
    "outputStyle",
    "permissions",
    "respectGitignore",
    "theme",
];

/// The user's variables that a child gets.
pub(super) const CARRIED_VARIABLES: &[&str] = &[
    "ANTHROPIC_BETAS",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "API_TIMEOUT_MS",
    "BASH_DEFAULT_TIMEOUT_MS",
    "BASH_MAX_OUTPUT_LENGTH",
    "BASH_MAX_TIMEOUT_MS",
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS",
    "CLAUDE_CODE_EFFORT_LEVEL",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
    "CLAUDE_CODE_MAX_RETRIES",
    "DISABLE_PROMPT_CACHING",
    "ENABLE_TOOL_SEARCH",
    "MAX_THINKING_TOKENS",
];

/// Each is set to 1.
const SWITCHES: &[&str] = &[
    // Without it, root may not skip permissions.
    "IS_SANDBOX",
    // No settings file can then move the base URL or bring a key.
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",
    // A refused request would be sent again, in silence, to older models.
    "CLAUDE_CODE_NO_MODEL_FALLBACK",
    // The run ends with the turn, so the conversation must be saved before its result is printed.
    "CLAUDE_CODE_EAGER_FLUSH",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
];

/// Its own sub-agents would dodge `--max-depth` and a role's mode. The others keep state in the
/// workspace, or wait for a later turn.
const DENIED_TOOLS: &[&str] =
    &["Agent", "Workflow", "EnterWorktree", "ExitWorktree", "CronCreate", "ScheduleWakeup"];

const RESERVED: Reserved = Reserved(&[
    (&["sandbox"], "the jail is the sandbox: use `-w`, `-T MODE` and the policy flags"),
    (&["hooks", "disableAllHooks"], "a child runs no hooks: check its work with `--verify`"),
    (&["apiKeyHelper"], "the key comes from your own Claude Code settings: set it there"),
]);

pub(super) fn check(settings: &Table) -> Result<()> {
    let mut routing = CLOUDS.iter().chain([&BASE_URL]);
    if let Some(name) = routing.find(|name| lookup(settings, &["env", name]).is_some()) {
        let asked_by = format!("`env.{name}`");
        return Err(AgentError::OtherProvider { agent: Kind::Claude, asked_by }.into());
    }
    RESERVED.check(Kind::Claude, settings)
}

/// The flags that lay `chosen`, and over it what the jail fixes, above a project's settings.
pub(super) fn flags(mut chosen: Table, policy: &Policy) -> Vec<OsString> {
    chosen.retain(|key, _| !RESERVED.contains(key));
    let denied = lookup(&chosen, &["permissions", "deny"]).and_then(Value::as_array);
    let mut denied = denied.cloned().unwrap_or_default();
    let search = (!policy.network.web_search).then_some(&"WebSearch");
    denied.extend(DENIED_TOOLS.iter().chain(search).map(|&tool| tool.into()));
    merge(&mut chosen, nested(&["permissions", "deny"], denied));
    // Its own sandbox cannot start in a jail, and a fetch is the jail's to allow.
    let fixed = toml! {
        disableAllHooks = true
        skipWebFetchPreflight = true
        skipDangerousModePermissionPrompt = true
        sandbox = { enabled = false }
    };
    merge(&mut chosen, fixed);
    let json = serde_json::to_string(&chosen).unwrap_or_default();
    vec![format!("--settings={json}").into(), "--strict-mcp-config".into()]
}

/// The variables that lead Claude Code to its home and to the gateway at `base_url`.
pub(super) fn variables(base_url: &str) -> impl Iterator<Item = (OsString, OsString)> {
    let named = [
        (BASE_URL, base_url.into()),
        ("ANTHROPIC_AUTH_TOKEN", "held-by-subjail".into()),
        ("CLAUDE_CONFIG_DIR", Kind::Claude.home().into()),
    ];
    let switches = SWITCHES.iter().map(|&name| (name, "1".into()));
    named.into_iter().chain(switches).map(|(name, value)| (name.into(), value))
}
