//! A child's Codex configuration: what it takes from the user's, and what its jail fixes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::plan::JailExtras;
use subjail_policy::Policy;
use toml::{Table, Value};

use crate::agent::{EFFORT, MODEL};
use crate::files::{Reserved, merge, nested};
use crate::kind::Kind;

/// The id of a child's only provider. A session resumes only under the id that it began with.
pub(super) const PROVIDER: &str = "gateway";
/// Where the gateway serves Codex.
pub(super) const PREFIX: &str = "/v1";

/// The user's settings that a child gets. None can hold a credential or start a program.
pub(super) const CARRIED: &[&str] = &[
    MODEL,
    EFFORT,
    "allow_login_shell",
    "background_terminal_max_timeout",
    "code_mode",
    "compact_prompt",
    "developer_instructions",
    "include_apps_instructions",
    "include_collaboration_mode_instructions",
    "include_environment_context",
    "include_environment_context_time",
    "instructions",
    "model_auto_compact_token_limit",
    "model_auto_compact_token_limit_scope",
    "model_context_window",
    "model_post_turn_compact_threshold_percent",
    "model_reasoning_summary",
    "model_supports_reasoning_summaries",
    "model_verbosity",
    "personality",
    "plan_mode_reasoning_effort",
    "project_doc_fallback_filenames",
    "project_doc_max_bytes",
    "project_root_markers",
    "review_model",
    "service_tier",
    "skills",
    "tool_output_token_limit",
    "tools",
];

/// Settings that name a file, which a child gets a copy of.
pub(super) const CARRIED_FILES: &[&str] =
    &["experimental_compact_prompt_file", "model_catalog_json", "model_instructions_file"];

/// Settings that the jail decides, each with what to use in its place.
pub(super) const RESERVED: Reserved = Reserved(&[
    (
        &["sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions"],
        "the jail is the sandbox: use `-w`, `-T MODE` and the policy flags",
    ),
    (
        &["approval_policy", "approvals_reviewer"],
        "nobody is asked during a run: review its changes afterwards with `subjail diff`",
    ),
    (
        &["model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"],
        "the provider comes from your own Codex configuration: set it there",
    ),
    (&["web_search"], "use `--web-search`"),
    (&["agents"], "use `--max-depth 1` to let a child start jailed children"),
]);

/// What a child gets unless somebody says otherwise: nothing that reaches out or slows its start.
const QUIET: &str = "
check_for_update_on_startup = false
analytics.enabled = false
skills.bundled.enabled = false

[features]
plugins = false
apps = false
hooks = false
goals = false
image_generation = false
shell_snapshot = false
unbounded_connection_retries = false
";

/// Codex's own sandbox cannot start under Landlock, and its sub-agents would dodge `--max-depth`.
/// It would tell the model that nothing is off limits, so its note on permissions is left out.
const FIXED: &str = r#"
model_provider = "gateway"
approval_policy = "never"
sandbox_mode = "danger-full-access"
include_permissions_instructions = false
agents.enabled = false
features.enable_request_compression = false
"#;

/// The user's feature switches, which shape a model's tools. Those that reach out, start other
/// programs or work past the turn stay as the jail has them.
pub(super) fn carried_features(features: &Table) -> Table {
    const LEFT_OUT: &str = "apps chronicle goals hooks image_generation memories multi_agent \
        network_proxy plugin remote_ shell_snapshot statsig unbounded_ use_agent_identity web_search";
    let mut carried = features.clone();
    carried.retain(|name, it| it.is_bool() && !LEFT_OUT.split(' ').any(|it| name.starts_with(it)));
    carried
}

/// Points each setting that names a file at the path that `place` gives for its key and file.
pub(super) fn relocate_files(
    layer: &mut Table,
    mut place: impl FnMut(&str, &str) -> Result<PathBuf>,
) -> Result<()> {
    for key in CARRIED_FILES {
        if let Some(Value::String(named)) = layer.get_mut(*key) {
            *named = place(key, named)?.to_string_lossy().into_owned();
        }
    }
    Ok(())
}

pub(super) fn path_value(path: &Path) -> Value {
    path.to_string_lossy().as_ref().into()
}

/// Where a jail's Codex keeps its databases. It watches its home, and wakes at each write there.
pub(super) fn databases_folder() -> PathBuf {
    Kind::Codex.folder().join("databases")
}

/// Has a jail run Codex, in the home that is made for it.
pub(super) fn run_codex(
    binary: &Path,
    arguments: impl IntoIterator<Item = OsString>,
    extras: &mut JailExtras,
) {
    extras.command = Some([Kind::Codex.real(binary).into()].into_iter().chain(arguments).collect());
    extras.variables.push(("CODEX_HOME".into(), Kind::Codex.home().into()));
}

/// The `config.toml` of a child: the `chosen` settings under what its jail fixes. `manner` makes
/// Codex treat the gateway as it would the user's provider.
pub(super) fn for_child(
    chosen: Table,
    manner: &Table,
    policy: &Policy,
    gateway_url: &str,
) -> Result<Table> {
    let mut config: Table = QUIET.parse().cannot("prepare Codex's settings")?;
    // A role's hooks are for its child to run, inside the jail.
    if chosen.contains_key("hooks") {
        merge(&mut config, nested(&["features", "hooks"], true));
    }
    merge(&mut config, chosen);
    config.retain(|key, _| !RESERVED.contains(key));
    merge(&mut config, FIXED.parse().cannot("prepare Codex's settings")?);
    let web_search = if policy.network.web_search { "live" } else { "disabled" };
    config.insert("web_search".into(), web_search.into());
    config.insert("sqlite_home".into(), path_value(&databases_folder()));

    let mut provider = manner.clone();
    provider.entry("name").or_insert(PROVIDER.into());
    provider.insert("base_url".into(), format!("{gateway_url}{PREFIX}").into());
    // Most models have no other way to search.
    if policy.network.web_search {
        provider.entry("supports_standalone_web_search").or_insert(true.into());
    }
    merge(&mut config, nested(&["model_providers", PROVIDER], provider));

    // With nobody to ask, Codex would cancel their calls, and go on without one that fails.
    let servers = config.get_mut("mcp_servers").and_then(Value::as_table_mut);
    for server in servers.into_iter().flatten().filter_map(|(_, server)| server.as_table_mut()) {
        server.entry("default_tools_approval_mode").or_insert("approve".into());
        server.entry("required").or_insert(true.into());
    }
    Ok(config)
}
