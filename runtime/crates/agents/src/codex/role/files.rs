//! Finds and reads the role files of the user and of a project.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_launcher::Request;
use toml::{Table, Value};

use super::BUILT_IN;
use crate::codex::settings::{self, UserSettings};

/// How far a search for role files goes.
const MAX_FOLDER_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 10_000;

/// A role file, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::codex) struct RoleFile {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) table: Table,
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
pub(in crate::codex) fn with_project_hints(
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
pub(super) struct Catalog {
    files: Vec<RoleFile>,
    broken: Vec<(PathBuf, Error)>,
}

impl Catalog {
    pub fn of_user(user: &UserSettings) -> Self {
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
        let is_allowed =
            |real: PathBuf| real.starts_with(top) && caller.every_ceiling(|it| it.can_read(&real));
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
    pub fn find(&self, name: &str) -> Result<Option<&RoleFile>> {
        let exact = self.files.iter().find(|file| file.name == name);
        let found = exact.or(self.files.iter().find(|file| file.name.eq_ignore_ascii_case(name)));
        match self.broken.iter().find(|(path, _)| stem(path).eq_ignore_ascii_case(name)) {
            Some((_, error)) if found.is_none() => Err(error.clone()),
            _ => Ok(found),
        }
    }

    pub fn unknown(&self, name: &str) -> Error {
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
