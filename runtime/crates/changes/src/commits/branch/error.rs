//! Why a branch cannot be made.

use serde::{Deserialize, Serialize};
use subjail_base::ErrorKind;
use subjail_base::error::Cause;

const MAX_LISTED: usize = 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum BranchError {
    BadName(String),
    Exists(String),
    NoRepository {
        run: String,
    },
    /// The runs leave the base commit's files as they are.
    Empty,
    /// The path lies outside the repository, in a submodule, or in a git folder.
    Outside {
        path: String,
    },
    /// The run changed lines or files that the user had not committed.
    Entangled {
        run: String,
        paths: Vec<String>,
    },
    Conflict {
        run: String,
        paths: Vec<String>,
    },
    /// Git would pass the file through a program that cannot be run here.
    Filter {
        path: String,
        filter: String,
    },
    /// A commit holds a file that the run was not allowed to change.
    Restricted {
        run: String,
        path: String,
    },
    NoIdentity,
    /// For `undo`.
    Moved(String),
    /// For `undo`.
    CheckedOut(String),
}

impl std::fmt::Display for BranchError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let list = |paths: &[String]| {
            let more = if paths.len() > MAX_LISTED { " and more" } else { "" };
            format!("`{}`{more}", paths[..paths.len().min(MAX_LISTED)].join("`, `"))
        };
        let cause = match self {
            Self::Moved(name) => {
                return write!(f, "nothing was undone: the branch `{name}` has moved since");
            }
            Self::CheckedOut(name) => {
                return write!(f, "nothing was undone: the branch `{name}` is checked out");
            }
            Self::BadName(name) => format!("git does not take `{name}` for a branch's name"),
            Self::Exists(name) => format!("the branch `{name}` exists already"),
            Self::NoRepository { run } => format!("`{run}` did not run in this git repository"),
            Self::Empty => "there is no change for git to commit".into(),
            Self::Outside { path } => format!("`{path}` is not a file of this repository"),
            Self::Entangled { run, paths } => format!(
                "the changes of `{run}` cannot be parted from your uncommitted edits in {}",
                list(paths)
            ),
            Self::Conflict { run, paths } => {
                format!("`{run}` conflicts with the other runs in {}", list(paths))
            }
            Self::Filter { path, filter } => {
                format!("`{path}` needs git's filter `{filter}`, which cannot be run here")
            }
            Self::Restricted { run, path } => {
                format!("`{run}` committed `{path}`, which it was not allowed to change")
            }
            Self::NoIdentity => "git does not know your name and e-mail address".into(),
        };
        write!(f, "no branch was made: {cause}")
    }
}

impl Cause for BranchError {
    const NAME: &'static str = "branch";

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Entangled { .. } | Self::Conflict { .. } => ErrorKind::HeldBack,
            Self::Moved(_) | Self::CheckedOut(_) => ErrorKind::HeldBack,
            _ => ErrorKind::BadInput,
        }
    }

    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::BadName(_) => "use a name such as `fix-parser` or `agents/fix-parser`",
            Self::Exists(_) => "choose another name; a branch is never overwritten",
            Self::NoRepository { .. } => "apply it to the files, or to a branch of its own",
            Self::Empty => "`subjail diff` shows what the runs changed",
            Self::Conflict { .. } => "give each run a branch of its own, and merge those with git",
            Self::Outside { .. } | Self::Entangled { .. } | Self::Filter { .. } => {
                "choose the other paths for the branch, or apply to the files and commit them yourself"
            }
            Self::Restricted { .. } => {
                "add `-- .` to make the branch from its files, without its commits"
            }
            Self::NoIdentity => "set `user.name` and `user.email` with `git config`",
            Self::Moved(_) => "rename the branch to keep it, or delete it; then undo again",
            Self::CheckedOut(_) => "switch to another branch, then undo again",
        };
        vec![hint.into()]
    }
}
