//! Codex's configuration: what is taken from the user's, and what a jail fixes.

use std::io::ErrorKind;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_policy::Policy;
use toml::{Table, Value};

use super::databases;

pub(super) const MODEL: &str = "model";
pub(super) const EFFORT: &str = "model_reasoning_effort";

/// The user's settings that a child gets. None can hold a credential or start a program.
pub(super) const CARRIED: &[&str] = &[
    MODEL,
    EFFORT,
    "compact_prompt",
    "developer_instructions",
    "instructions",
    "model_auto_compact_token_limit",
    "model_context_window",
    "model_reasoning_summary",
    "model_supports_reasoning_summaries",
    "model_verbosity",
    "personality",
    "project_doc_fallback_filenames",
    "project_doc_max_bytes",
    "project_root_markers",
    "review_model",
    "service_tier",
    "skills",
    "tool_output_token_limit",
];

/// Settings that name a file, which a child gets a copy of.
const CARRIED_FILES: &[&str] = &["model_catalog_json", "model_instructions_file"];

/// Settings that the jail decides, each with what to use in its place.
const RESERVED: &[(&[&str], &str)] = &[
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
];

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
model_providers.gateway.name = "gateway"
approval_policy = "never"
sandbox_mode = "danger-full-access"
include_permissions_instructions = false
agents.enabled = false
features.enable_request_compression = false
"#;

/// The user's own `config.toml`.
pub(super) struct UserSettings {
    pub home: PathBuf,
    pub all: Table,
    pub agents: AgentSettings,
}

/// The `[agents]` table.
#[derive(Default, Deserialize)]
pub(super) struct AgentSettings {
    pub max_concurrent_threads_per_session: Option<NonZeroUsize>,
    pub max_threads: Option<NonZeroUsize>,
    pub max_depth: Option<u64>,
    pub job_max_runtime_seconds: Option<NonZeroU64>,
    default_subagent_model: Option<String>,
    default_subagent_reasoning_effort: Option<String>,
}

impl UserSettings {
    pub fn load(home: PathBuf) -> Result<Self> {
        let path = home.join("config.toml");
        let all = read(&path)?.unwrap_or_default();
        let agents = all.get("agents").cloned().map(Value::try_into).transpose();
        let agents = agents.map_err(|error: toml::de::Error| {
            Error::bad_input(
                format!("`[agents]` in `{}`: {}", path.display(), error.message()),
                "write each of its limits as a whole number above zero",
            )
        })?;
        Ok(Self { home, all, agents: agents.unwrap_or_default() })
    }

    /// The user's own `AGENTS.md`.
    pub fn instructions(&self) -> Result<Option<String>> {
        for name in ["AGENTS.override.md", "AGENTS.md"] {
            let text = read_if_present(&self.home.join(name))?;
            if text.as_ref().is_some_and(|text| !text.trim().is_empty()) {
                return Ok(text);
            }
        }
        Ok(None)
    }

    /// The part of these settings that a child gets.
    pub fn carried(&self) -> Table {
        let mut carried = self.all.clone();
        carried.retain(|key, _| CARRIED.contains(&key) || CARRIED_FILES.contains(&key));
        let defaults = [
            (MODEL, &self.agents.default_subagent_model),
            (EFFORT, &self.agents.default_subagent_reasoning_effort),
        ];
        for (key, default) in defaults {
            carried.extend(default.clone().map(|value| (key.to_owned(), value.into())));
        }
        carried
    }
}

/// Reads a settings file. `None` if there is none.
pub(super) fn read(path: &Path) -> Result<Option<Table>> {
    read_if_present(path)?.map(|text| parse(&text, path)).transpose()
}

fn read_if_present(path: &Path) -> Result<Option<String>> {
    match text::read_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| {
            let message = format!("cannot read `{}`: {cause}", path.display());
            Error::bad_input(message, "save it as a readable text file in UTF-8")
        }),
    }
}

/// The error names the line and does not quote it: it may hold a secret, and a jail may be asking.
pub(super) fn parse(text: &str, path: &Path) -> Result<Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(before).filter(|&byte| byte == b'\n').count() + 1;
        Error::bad_input(
            format!("`{}`, line {line}: {}", path.display(), error.message()),
            "write that line as TOML, such as `key = \"value\"`",
        )
    })
}

/// Reads `a.b=VALUE` as Codex does: the value is TOML if it can be, and else a string.
pub(super) fn parse_assignment(assignment: &str) -> Result<Table> {
    const MAX_KEY_PARTS: usize = 16;
    let malformed = || {
        Error::bad_input(
            format!("`{assignment}` is not a Codex setting"),
            "write `-c KEY=VALUE`, such as `-c model_verbosity=low`",
        )
    };
    let (key, value) = assignment.split_once('=').ok_or_else(malformed)?;
    let parts: Vec<_> = key.split('.').map(str::trim).collect();
    if parts.contains(&"") || parts.len() > MAX_KEY_PARTS {
        return Err(malformed());
    }
    let value = value.trim();
    let value = value.parse().unwrap_or_else(|_| Value::from(value.trim_matches(['"', '\''])));
    let nest = |inner, part: &str| Value::Table(Table::from_iter([(part.to_owned(), inner)]));
    match parts.into_iter().rev().fold(value, nest) {
        Value::Table(layer) => Ok(layer),
        _ => Err(malformed()),
    }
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

/// A path as Codex reads it in a settings file that lies in `folder`.
pub(super) fn resolve(folder: &Path, named: &str) -> PathBuf {
    match named.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(named),
    }
}

pub(super) fn is_reserved(key: &str) -> bool {
    RESERVED.iter().any(|(keys, _)| keys.contains(&key))
}

/// A key of `layer` that the jail decides, and what to use in its place.
pub(super) fn first_reserved(layer: &Table) -> Option<(&'static str, &'static str)> {
    RESERVED
        .iter()
        .find_map(|(keys, fix)| Some((*keys.iter().find(|key| layer.contains_key(**key))?, *fix)))
}

/// Lays `layer` over `base`, table by table.
pub(super) fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// The `config.toml` of a child: `layers`, lowest first, under what its jail fixes.
pub(super) fn for_child(
    layers: impl IntoIterator<Item = Table>,
    policy: &Policy,
    gateway_url: &str,
) -> Result<String> {
    let mut config: Table = QUIET.parse().cannot("prepare Codex's settings")?;
    layers.into_iter().for_each(|layer| merge(&mut config, layer));
    config.retain(|key, _| !is_reserved(key));
    merge(&mut config, FIXED.parse().cannot("prepare Codex's settings")?);
    let web_search = if policy.network.web_search { "live" } else { "disabled" };
    config.insert("web_search".into(), web_search.into());
    config.insert("sqlite_home".into(), databases::folder().to_string_lossy().as_ref().into());
    merge(
        &mut config,
        parse_assignment(&format!("model_providers.gateway.base_url={gateway_url}"))?,
    );

    // With nobody to ask, Codex would cancel their calls, and go on without one that fails.
    let servers = config.get_mut("mcp_servers").and_then(Value::as_table_mut);
    for server in servers.into_iter().flatten().filter_map(|(_, server)| server.as_table_mut()) {
        server.entry("default_tools_approval_mode").or_insert("approve".into());
        server.entry("required").or_insert(true.into());
    }
    toml::to_string(&config).cannot("write Codex's settings")
}
