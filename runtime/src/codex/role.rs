//! Agent roles: the built-in ones, and Codex's own role files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::Mode;
use toml::{Table, Value};

use super::settings::{self, UserSettings};
use crate::error::Context;
use crate::{Error, Request, Result, text};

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

/// How far a search for role files goes.
const MAX_FOLDER_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 10_000;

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

/// A role file, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RoleFile {
    name: String,
    path: PathBuf,
    table: Table,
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
        Ok(role)
    }
}

impl RoleFile {
    /// The file for `name` in the `.codex/agents` nearest to `workspace`, within its repository.
    pub fn of_project(name: &str, workspace: &Path, caller: &Request) -> Result<Option<Self>> {
        Ok(Catalog::of_project(workspace, caller).find(name)?.cloned())
    }

    fn read(path: &Path) -> Result<Self> {
        let text = text::read_file(path).cannot_with(|| format!("read `{}`", path.display()))?;
        let plain = |(key, value): (String, Value)| (key.to_lowercase().replace('-', "_"), value);
        let table: Table = settings::parse(&text, path)?.into_iter().map(plain).collect();
        let named = table.get("name").and_then(Value::as_str).map(|name| name.trim().to_owned());
        Ok(Self { name: named.unwrap_or_else(|| stem(path)), path: path.to_owned(), table })
    }
}

/// Adds the project's roles to an error that says that a role is unknown.
pub(super) fn with_project_hints(
    error: Error,
    name: &str,
    workspace: &Path,
    caller: &Request,
) -> Error {
    if error.message != unknown_message(name) {
        return error;
    }
    Catalog::of_project(workspace, caller).describe("this project", error)
}

fn unknown_message(name: &str) -> String {
    format!("there is no role `{name}`")
}

/// The role files of one owner, nearest first.
#[derive(Default)]
struct Catalog {
    files: Vec<RoleFile>,
    broken: Vec<(PathBuf, Error)>,
}

impl Catalog {
    fn of_user(user: &UserSettings) -> Self {
        let mut catalog = Self::default();
        let declared = user.all.get("agents").and_then(Value::as_table).into_iter().flatten();
        for (name, entry) in declared {
            if let Some(file) = entry.get("config_file").and_then(Value::as_str) {
                catalog.add(user.home.join(file), Some(name));
            }
        }
        role_files(&user.home.join("agents")).for_each(|path| catalog.add(path, None));
        catalog
    }

    fn of_project(workspace: &Path, caller: &Request) -> Self {
        let mut catalog = Self::default();
        let Ok(workspace) = workspace.canonicalize() else { return catalog };
        let top = workspace.ancestors().find(|top| top.join(".git").exists()).unwrap_or(&workspace);
        // A link could hand a child one of the user's files, or one that its caller may not read.
        let is_allowed = |real: PathBuf| {
            real.starts_with(top) && caller.ceilings.iter().all(|(_, it)| it.can_read(&real))
        };
        for folder in workspace.ancestors().take_while(|folder| folder.starts_with(top)) {
            role_files(&folder.join(".codex/agents"))
                .filter(|path| path.canonicalize().is_ok_and(is_allowed))
                .for_each(|path| catalog.add(path, None));
        }
        catalog
    }

    fn add(&mut self, path: PathBuf, name: Option<&String>) {
        match RoleFile::read(&path) {
            Ok(file) => {
                self.files.push(RoleFile { name: name.cloned().unwrap_or(file.name), ..file })
            }
            Err(error) => self.broken.push((path, error)),
        }
    }

    /// A file that cannot be read is an error only if it is named after the role.
    fn find(&self, name: &str) -> Result<Option<&RoleFile>> {
        let exact = self.files.iter().find(|file| file.name == name);
        let found = exact.or(self.files.iter().find(|file| file.name.eq_ignore_ascii_case(name)));
        match self.broken.iter().find(|(path, _)| stem(path).eq_ignore_ascii_case(name)) {
            Some((_, error)) if found.is_none() => Err(error.clone()),
            _ => Ok(found),
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let fix =
            format!("use one of {}, or add a role file to `.codex/agents`", BUILT_IN.join(", "));
        self.describe("your Codex folder", Error::bad_input(unknown_message(name), fix))
    }

    fn describe(&self, owner: &str, mut error: Error) -> Error {
        let names: Vec<_> = self.files.iter().map(|file| file.name.as_str()).collect();
        if !names.is_empty() {
            error = error.hint(format!("{owner} has: {}", names.join(", ")));
        }
        error.hints.extend(self.broken.iter().map(|(_, cause)| format!("skipped {cause}")));
        error
    }
}

fn role_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .follow_links(true)
        .max_depth(Some(MAX_FOLDER_DEPTH))
        .sort_by_file_name(Ord::cmp)
        .build();
    let is_toml =
        |path: &Path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
    let paths = walk.take(MAX_ENTRIES).flatten().map(ignore::DirEntry::into_path);
    paths.filter(move |path| is_toml(path) && path.is_file())
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
