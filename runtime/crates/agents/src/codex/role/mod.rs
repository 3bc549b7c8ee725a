//! Agent roles: the built-in ones, and Codex's own role files.

mod files;
pub(super) mod needs;

pub(super) use files::{RoleFile, with_project_hints};

use subjail_base::{Error, Result};
use subjail_policy::Mode;
use toml::Table;

use super::settings::{self, UserSettings};
use files::Catalog;

const BUILT_IN: [&str; 3] = ["default", "explorer", "worker"];

const EXPLORER: &str = "You are an explorer. Answer the question by reading the code and running \
    commands that change nothing. Lead with the answer, and name the files and lines behind it.";

const WORKER: &str = "You are a worker. Make the change that the task asks for, and check it. \
    Other agents may be changing this project too, so touch only what the task needs.";

/// Settings that a role may hold besides those that a child takes from the user.
const ROLE_ONLY: &[&str] = &[
    "apps",
    "features",
    "hide_agent_reasoning",
    "mcp_servers",
    "model_instructions_file",
    "plan_mode_reasoning_effort",
    "shell_environment_policy",
    "tools",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Role {
    pub name: String,
    pub nicknames: Vec<String>,
    /// A task in a higher mode is lowered to this one.
    pub highest_mode: Option<Mode>,
    /// A task in a lower mode is refused.
    pub lowest_mode: Mode,
    pub settings: Table,
    /// Whether it comes from the user's own files, which a jail cannot read.
    pub is_private: bool,
}

impl Role {
    /// The role called `name`: the project's, else the user's, else a built-in one.
    pub fn resolve(name: &str, project: Option<&RoleFile>, user: &UserSettings) -> Result<Self> {
        let files = Catalog::of_user(user);
        let own = match files.find(name)? {
            Some(file) => Some(Self { is_private: true, ..Self::from_file(file)? }),
            None => Self::built_in(name),
        };
        let Some(file) = project else {
            return own.ok_or_else(|| files.unknown(name));
        };
        // A project may narrow the user's role of the same name, and never lift its ceiling.
        let mut role = Self::from_file(file)?;
        if let Some(ceiling) = own.and_then(|own| own.highest_mode) {
            role.highest_mode = Some(role.highest_mode.map_or(ceiling, |mode| mode.min(ceiling)));
            role.lowest_mode = role.lowest_mode.min(ceiling);
        }
        Ok(role)
    }

    fn built_in(name: &str) -> Option<Self> {
        let name = BUILT_IN.into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let plain = Self { name: name.to_owned(), ..Self::default() };
        let told = |text: &str| Table::from_iter([("developer_instructions".into(), text.into())]);
        Some(match name {
            "explorer" => {
                Self { highest_mode: Some(Mode::ReadOnly), settings: told(EXPLORER), ..plain }
            }
            "worker" => Self { lowest_mode: Mode::WorkspaceWrite, settings: told(WORKER), ..plain },
            _ => plain,
        })
    }

    fn from_file(file: &RoleFile) -> Result<Self> {
        let wrong = |what: String, fix: &str| {
            Error::bad_input(format!("role file `{}`: {what}", file.path.display()), fix)
        };
        if file.table.is_empty() {
            return Err(wrong(
                "it is empty".into(),
                "give it `developer_instructions`, or remove it",
            ));
        }
        let mut role = Self { name: file.name.clone(), ..Self::default() };
        for (key, value) in file.table.clone() {
            match key.as_str() {
                "name" | "description" => {}
                "nickname_candidates" => {
                    role.nicknames = value.try_into().map_err(|_| {
                        wrong(format!("`{key}` is not a list"), "write it as `[\"Ash\", \"Elm\"]`")
                    })?;
                }
                "sandbox_mode" => {
                    let word = value.as_str().unwrap_or_default().trim().to_ascii_lowercase();
                    role.lowest_mode = word.replace('_', "-").parse::<Mode>().map_err(|fix| {
                        wrong(format!("`{key}` is {value}, which is no mode"), &fix.to_string())
                    })?;
                    role.highest_mode = Some(role.lowest_mode);
                }
                "default_permissions" | "permissions" => {
                    return Err(wrong(format!("`{key}` is not enforced"), "use `sandbox_mode`"));
                }
                known if settings::is_reserved(known) => {}
                known if settings::CARRIED.contains(&known) || ROLE_ONLY.contains(&known) => {
                    role.settings.insert(key, value);
                }
                // A misspelt `sandbox_mode` must not leave the role writable.
                _ => {
                    return Err(wrong(
                        format!("`{key}` is not a setting of a role"),
                        "correct or remove it; the usual ones are `name`, `description`, \
                         `developer_instructions`, `sandbox_mode`, `model`, \
                         `model_reasoning_effort`, `nickname_candidates` and `mcp_servers`",
                    ));
                }
            }
        }
        let folder = file.path.parent().unwrap_or(&file.path);
        settings::relocate_files(&mut role.settings, |_, it| Ok(settings::resolve(folder, it)))?;
        Ok(role)
    }
}
