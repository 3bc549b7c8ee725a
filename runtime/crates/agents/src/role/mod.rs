//! Agent roles: the built-in ones, and the agents' own role files.

mod files;

pub(crate) use files::{Catalog, RoleFile, files_in};

use std::path::Path;

use subjail_base::Result;
use subjail_policy::{Mode, Policy};
use toml::Table;

use crate::error::AgentError;

const BUILT_IN: [&str; 3] = ["default", "explorer", "worker"];

const EXPLORER: &str = "You are an explorer. Answer the question by reading the code and running \
    commands that change nothing. Lead with the answer, and name the files and lines behind it.";

const WORKER: &str = "You are a worker. Make the change that the task asks for, and check it. \
    Other agents may be changing this project too, so touch only what the task needs.";

/// How one agent's role files are written.
pub(crate) struct RoleFormat {
    /// Where a project keeps them.
    pub folder: &'static str,
    pub extension: &'static str,
    /// Turns a file's text into its keys. `name` names the role.
    pub parse: fn(&str, &Path) -> Result<Table>,
    pub interpret: fn(&RoleFile) -> Result<Role>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Role {
    pub name: String,
    pub nicknames: Vec<String>,
    /// A task in a higher mode is lowered to this one.
    pub highest_mode: Option<Mode>,
    /// A task in a lower mode is refused.
    pub lowest_mode: Mode,
    /// What a built-in role is told.
    pub instructions: Option<&'static str>,
    /// What a role file says, in its agent's own terms.
    pub settings: Table,
    /// Whether it comes from the user's own files, which a jail cannot read.
    pub is_private: bool,
}

impl Role {
    /// The role called `name`: the project's, else the user's, else a built-in one.
    pub fn resolve(name: &str, project: Option<&RoleFile>, users: &Catalog) -> Result<Self> {
        let interpret = users.format.interpret;
        let own = match users.find(name)? {
            Some(file) => Some(Self { is_private: true, ..interpret(file)? }),
            None => Self::built_in(name),
        };
        let Some(file) = project else {
            return own.ok_or_else(|| {
                let (built_in, folder) = (BUILT_IN.join(", "), users.format.folder.into());
                let unknown = AgentError::UnknownRole { name: name.into(), built_in, folder };
                users.describe("your own folder", unknown.into())
            });
        };
        // A project may narrow the user's role of the same name, and never lift its ceiling.
        let mut role = interpret(file)?;
        if let Some(ceiling) = own.and_then(|own| own.highest_mode) {
            role.highest_mode = Some(role.highest_mode.map_or(ceiling, |mode| mode.min(ceiling)));
            role.lowest_mode = role.lowest_mode.min(ceiling);
        }
        Ok(role)
    }

    fn built_in(name: &str) -> Option<Self> {
        let name = BUILT_IN.into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let plain = Self { name: name.to_owned(), ..Self::default() };
        Some(match name {
            "explorer" => {
                Self { highest_mode: Some(Mode::ReadOnly), instructions: Some(EXPLORER), ..plain }
            }
            "worker" => {
                Self { lowest_mode: Mode::WorkspaceWrite, instructions: Some(WORKER), ..plain }
            }
            _ => plain,
        })
    }

    /// Refuses a task that has a lower mode than this role needs.
    pub fn check_mode(&self, policy: &Policy) -> Result<()> {
        let (name, needed) = (&self.name, self.lowest_mode);
        if policy.mode >= needed {
            return Ok(());
        }
        Err(AgentError::ModeTooLow { role: name.clone(), needed, given: policy.mode }.into())
    }
}
