use std::path::Path;

use subjail_base::Result;
use subjail_policy::Mode;
use toml::{Table, Value};

use crate::codex::config;
use crate::codex::settings::{self, CARRIED, CARRIED_FILES, RESERVED};
use crate::files;
use crate::role::{Role, RoleFile, RoleFormat};

pub(in crate::codex) const FORMAT: RoleFormat =
    RoleFormat { folder: ".codex/agents", extension: "toml", parse, interpret };

/// Settings that a role gives its child, besides those that a child takes from the user. The
/// provider is kept only to be compared with the user's.
const ROLE_ONLY: &str = "apps features hide_agent_reasoning hooks mcp_optional_startup_grace_ms \
    mcp_servers memories model_provider notify shell_environment_policy show_raw_agent_reasoning";

/// Codex's other settings. They concern the whole program, and a role's value for them is not used.
const NOT_FOR_A_TASK: &str = "allow_symlinked_codex_home analytics apps_mcp_product_sku audio \
    auto_review browser_use check_for_update_on_startup cli_auth_credentials_store cloud \
    computer_use daybreak desktop disable_paste_burst feedback file_opener \
    forced_chatgpt_workspace_id forced_login_method ghost_snapshot goals history \
    include_permissions_instructions js_repl_node_module_dirs js_repl_node_path log_dir \
    marketplaces mcp_enterprise_managed_auth mcp_oauth_callback_port mcp_oauth_callback_url \
    mcp_oauth_credentials_store notice orchestrator oss_provider otel plugins profile profiles \
    projects realtime responses responses_api_metadata rollout_trace sqlite_home \
    suppress_unstable_features_warning thread_unload_delay_secs tool_suggest tui windows";

fn parse(text: &str, path: &Path) -> Result<Table> {
    let plain = |(key, value): (String, Value)| (key.to_lowercase().replace('-', "_"), value);
    Ok(files::parse_toml(text, path)?.into_iter().map(plain).collect())
}

fn interpret(file: &RoleFile) -> Result<Role> {
    if file.table.is_empty() {
        return Err(file.wrong("it is empty", "give it `developer_instructions`, or remove it"));
    }
    let mut role = Role { name: file.name.clone(), ..Role::default() };
    for (key, value) in file.table.clone() {
        let is_in = |list: &str| list.split(' ').any(|known| known == key);
        match key.as_str() {
            "name" | "description" => {}
            "nickname_candidates" => {
                role.nicknames = value.try_into().map_err(|_| {
                    file.wrong(&format!("`{key}` is not a list"), r#"write it as `["Ash", "Elm"]`"#)
                })?;
            }
            "sandbox_mode" => {
                let word = value.as_str().unwrap_or_default().trim().to_ascii_lowercase();
                role.lowest_mode = word.replace('_', "-").parse::<Mode>().map_err(|fix| {
                    file.wrong(&format!("`{key}` is {value}, which is no mode"), &fix.to_string())
                })?;
                role.highest_mode = Some(role.lowest_mode);
            }
            "default_permissions" | "permissions" => {
                return Err(file.wrong(&format!("`{key}` is not enforced"), "use `sandbox_mode`"));
            }
            known
                if CARRIED.contains(&known)
                    || CARRIED_FILES.contains(&known)
                    || is_in(ROLE_ONLY) =>
            {
                role.settings.insert(key, value);
            }
            known if RESERVED.contains(known) || is_in(NOT_FOR_A_TASK) => {}
            known if known.starts_with("experimental_") => {}
            // A misspelt `sandbox_mode` must not leave the role writable.
            _ => {
                return Err(file.wrong(
                    &format!("`{key}` is not a setting of a role"),
                    "correct or remove it; the usual ones are `name`, `description`, \
                     `developer_instructions`, `sandbox_mode`, `model`, \
                     `model_reasoning_effort`, `nickname_candidates` and `mcp_servers`",
                ));
            }
        }
    }
    let folder = file.path.parent().unwrap_or(&file.path);
    settings::relocate_files(&mut role.settings, |_, it| Ok(config::resolve(folder, it)))?;
    Ok(role)
}
