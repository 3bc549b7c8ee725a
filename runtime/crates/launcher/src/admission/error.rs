//! Why a folder, or an entry of `--hide`, `--protect` or `--only`, is refused.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use subjail_base::ErrorKind;
use subjail_base::error::Cause;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("`{flag} {entry}` {problem}")]
pub struct BadEntry {
    pub flag: String,
    pub entry: String,
    pub problem: Problem,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Problem {
    #[error("is empty")]
    Empty,
    #[error("has a `[` or `{{` that is not closed, or too many choices")]
    Unclosed,
    #[error("has a backslash that escapes nothing")]
    Backslash,
    #[error("names a variable or another user's home, which is not expanded here")]
    Unexpanded,
    #[error("looks like a list, and would match only a name that has all of it")]
    List,
    #[error("looks like a regular expression")]
    Regex,
    #[error("has quotes around it, which would have to be in the name")]
    Quoted,
    #[error("has `.` or `..` after a wildcard")]
    DotsAfterWildcard,
    #[error("could mean a path on this machine or one in the project")]
    Ambiguous,
    #[error("reaches outside the workspace and the granted folders")]
    OutsideGrants,
    #[error("is outside the workspace")]
    OutsideWorkspace,
    #[error("excepts nothing, since no entry before it could match")]
    LoneException,
    #[error("cannot except something inside a folder that is restricted whole")]
    ExceptionInFolder,
    #[error("matches more than {0} paths")]
    TooMany(usize),
}

impl Cause for BadEntry {
    const NAME: &'static str = "restriction";

    fn kind(&self) -> ErrorKind {
        ErrorKind::BadInput
    }

    fn hints(&self) -> Vec<String> {
        let entry = &self.entry;
        vec![match self.problem {
            Problem::Empty => "name a path, or a pattern as in a .gitignore".into(),
            Problem::Unclosed => "close it, or put a backslash before it".into(),
            Problem::Backslash => "write `/` between folders".into(),
            Problem::Unexpanded => "write the path itself, or start it with `~/`".into(),
            Problem::List => "give each pattern by itself, or write `*.{pem,key}`; in one name, put a backslash before the space or comma".into(),
            Problem::Regex => "write a pattern as in a .gitignore, such as `*.lock`".into(),
            Problem::Quoted => "leave the quotes out".into(),
            Problem::DotsAfterWildcard => "write the pattern without them".into(),
            Problem::Ambiguous => {
                format!("write `.{entry}` for the project's, or `/{entry}` for the machine's")
            }
            Problem::OutsideGrants => "name the paths themselves, or their folder".into(),
            Problem::OutsideWorkspace => {
                "name a path in the workspace, or stage another folder with `--write`".into()
            }
            Problem::LoneException => format!(
                "put a wider entry before it, such as `{} '*'`; `--read` shows a hidden secret",
                self.flag
            ),
            Problem::ExceptionInFolder => "restrict `FOLDER/*` in place of `FOLDER`".into(),
            Problem::TooMany(_) => "hide whole folders in place of the files in them".into(),
        }]
    }
}

/// A folder that no jail may have.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum BadFolder {
    #[error("the workspace `{}` holds your credentials", .0.display())]
    HoldsCredentials(PathBuf),
    #[error("{role} `{}` contains your home folder", .path.display())]
    HoldsHome { role: String, path: PathBuf },
    #[error("{role} `{}` is in subjail's store", .path.display())]
    InStore { role: String, path: PathBuf },
    #[error("{role} `{}` cannot be shared with a jail", .path.display())]
    OfKernel { role: String, path: PathBuf },
}

impl Cause for BadFolder {
    const NAME: &'static str = "folder";

    fn kind(&self) -> ErrorKind {
        ErrorKind::Refused
    }

    fn hints(&self) -> Vec<String> {
        vec![match self {
            Self::HoldsCredentials(_) => "run from a project's folder, or name one with `-C DIR`".into(),
            _ => "name just the folder that the job needs, such as a project's; `-C DIR` sets the workspace".into(),
        }]
    }
}
