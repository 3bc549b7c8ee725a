use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::Limit;

/// A part of a policy, named as on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Field {
    Mode,
    /// The folder of a writable jail.
    Workspace,
    Read,
    Write,
    Hide,
    Protect,
    Only,
    Env,
    Agent,
    Net,
    AllowHost,
    HostPort,
    Publish,
    WebSearch,
    Secret,
    Limit(Limit),
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Mode => "mode",
            Self::Workspace => "writable workspace",
            Self::Read => "--read",
            Self::Write => "--write",
            Self::Hide => "--hide",
            Self::Protect => "--protect",
            Self::Only => "--only",
            Self::Env => "--env",
            Self::Agent => "--allow-agent",
            Self::Net => "--net",
            Self::AllowHost => "--allow-host",
            Self::HostPort => "--host-port",
            Self::Publish => "--publish",
            Self::WebSearch => "--web-search",
            Self::Secret => "--secret",
            Self::Limit(limit) => limit.flag(),
        })
    }
}

/// The first field in which one policy is above another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excess {
    pub field: Field,
    pub requested: String,
    pub allowed: String,
}

impl Excess {
    pub fn new(field: Field, requested: impl Display, allowed: impl Display) -> Self {
        Self { field, requested: requested.to_string(), allowed: allowed.to_string() }
    }
}

/// A request that is above a ceiling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error(
    "{} `{}` is {} `{}`, the ceiling of {holder}",
    excess.field, excess.requested, self.relation(), excess.allowed
)]
pub struct Refusal {
    pub excess: Excess,
    /// Whose ceiling it is, such as "the enclosing jail `review`".
    pub holder: String,
}

impl Refusal {
    fn relation(&self) -> &'static str {
        match self.excess.field {
            Field::Mode | Field::Net | Field::WebSearch | Field::Limit(_) => "above",
            _ => "outside",
        }
    }

    /// What the caller can do about it.
    pub fn hint(&self) -> String {
        let Self { excess: Excess { field, requested, allowed }, holder } = self;
        match field {
            Field::Mode => format!("ask for `{allowed}`, or raise {holder} to `{requested}`"),
            Field::Workspace => {
                format!("work in a subfolder of `{allowed}`, or ask for `read-only`")
            }
            Field::Hide | Field::Protect | Field::Only => {
                format!("leave that path alone: {holder} guards it")
            }
            Field::Limit(Limit::MaxDepth) if allowed == "0" => {
                format!("start {holder} with a higher `{field}`")
            }
            Field::Limit(_) => {
                format!("leave `{field}` out to inherit it, or raise it for {holder}")
            }
            Field::WebSearch => format!("drop `{field}`, or give it to {holder} too"),
            _ => format!("drop it, or give {holder} `{field} {requested}` too"),
        }
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
