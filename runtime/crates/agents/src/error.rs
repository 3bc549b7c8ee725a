//! What can go wrong with any agent.

use serde::{Deserialize, Serialize};
use subjail_base::ErrorKind;
use subjail_base::error::Cause;
use subjail_policy::Mode;

use crate::kind::Kind;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum AgentError {
    #[error("role `{role}` needs the mode `{needed}`, and its task is `{given}`")]
    ModeTooLow { role: String, needed: Mode, given: Mode },

    #[error("there is no role `{name}`")]
    UnknownRole { name: String, built_in: String, folder: String },

    #[error("{} {found} is too old: subjail needs {needed} or later", .agent.title())]
    TooOld { agent: Kind, found: String, needed: String, package: String },

    #[error("your administrator's settings for {} {rule}, which a jailed child cannot keep", .agent.title())]
    AdministratorRule { agent: Kind, rule: String, fix: String },

    #[error("{asked_by} asks for another model provider than the one that your {} uses", .agent.title())]
    OtherProvider { agent: Kind, asked_by: String },

    #[error("`{key}` cannot be set for a jailed {}", .agent.title())]
    ReservedSetting { agent: Kind, key: String, fix: String },

    /// Whoever steers a child can read its settings, so only the user may ask for such a role.
    #[error("role `{role}` holds values in `{key}` that a sandboxed caller may not read")]
    PrivateValues { role: String, key: String },
}

impl Cause for AgentError {
    const NAME: &'static str = "agent";

    fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownRole { .. } | Self::ReservedSetting { .. } | Self::TooOld { .. } => {
                ErrorKind::BadInput
            }
            _ => ErrorKind::Refused,
        }
    }

    fn hints(&self) -> Vec<String> {
        vec![match self {
            Self::ModeTooLow { needed, .. } => {
                let short = if *needed == Mode::WorkspaceWrite { "`-w` or " } else { "" };
                format!("give the task {short}`-T {needed}`, or choose another role")
            }
            Self::UnknownRole { built_in, folder, .. } => {
                format!("use one of {built_in}, or add a role file to `{folder}`")
            }
            Self::TooOld { package, .. } => {
                format!("update it, as with `npm install -g {package}@latest`")
            }
            Self::AdministratorRule { fix, .. } | Self::ReservedSetting { fix, .. } => fix.clone(),
            Self::OtherProvider { agent, .. } => format!(
                "drop that choice, or make it the default in your own {} settings; a jail's \
                 gateway leads only there",
                agent.title()
            ),
            Self::PrivateValues { .. } => "have the role name variables (`env_vars`, \
                `env_http_headers`), and pass them with `--env`"
                .into(),
        }]
    }
}
