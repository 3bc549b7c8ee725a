//! Finds and reads the role files of the user and of a project.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_launcher::Request;
use toml::{Table, Value};

use super::RoleFormat;

/// How far a search for role files goes.
const MAX_FOLDER_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 10_000;

/// A role file, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RoleFile {
    pub name: String,
    pub path: PathBuf,
    pub table: Table,
}

impl RoleFile {
    fn read(format: &RoleFormat, path: &Path) -> Result<Self> {
        let text = text::read_file(path).cannot_with(|| format!("read `{}`", path.display()))?;
        let table = (format.parse)(&text, path)?;
        let named = table.get("name").and_then(Value::as_str).map(|name| name.trim().to_owned());
        Ok(Self { name: named.unwrap_or_else(|| stem(path)), path: path.to_owned(), table })
    }

    /// An error that names this file.
    pub fn wrong(&self, what: &str, fix: &str) -> Error {
        Error::bad_input(format!("role file `{}`: {what}", self.path.display()), fix)
    }
}

/// The role files of one owner, nearest first.
pub(crate) struct Catalog {
    pub(super) format: &'static RoleFormat,
    files: Vec<RoleFile>,
    broken: Vec<(PathBuf, Error)>,
}

impl Catalog {
    /// The `declared` files, and those in `agents` below the user's folder for the agent.
    pub fn of_user(
        format: &'static RoleFormat,
        home: &Path,
        declared: Vec<(String, PathBuf)>,
    ) -> Self {
        let mut catalog = Self { format, files: Vec::new(), broken: Vec::new() };
        declared.into_iter().for_each(|(name, path)| catalog.add(path, Some(name)));
        files_in(&home.join("agents"), format.extension).for_each(|path| catalog.add(path, None));
        catalog
    }

    /// The files from `workspace` up to the top of its repository.
    pub fn of_project(format: &'static RoleFormat, workspace: &Path, caller: &Request) -> Self {
        let mut catalog = Self { format, files: Vec::new(), broken: Vec::new() };
        let Ok(workspace) = workspace.canonicalize() else { return catalog };
        let top = workspace.ancestors().find(|top| top.join(".git").exists()).unwrap_or(&workspace);
        // A link could hand a child one of the user's files, or one that its caller may not read.
        let is_allowed =
            |real: PathBuf| real.starts_with(top) && caller.every_ceiling(|it| it.can_read(&real));
        for folder in workspace.ancestors().take_while(|folder| folder.starts_with(top)) {
            files_in(&folder.join(format.folder), format.extension)
                .filter(|path| path.canonicalize().is_ok_and(is_allowed))
                .for_each(|path| catalog.add(path, None));
        }
        catalog
    }

    fn add(&mut self, path: PathBuf, name: Option<String>) {
        match RoleFile::read(self.format, &path) {
            Ok(file) => self.files.push(RoleFile { name: name.unwrap_or(file.name), ..file }),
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

    /// Adds to `error` which roles there are.
    pub fn describe(&self, owner: &str, mut error: Error) -> Error {
        let names: Vec<_> = self.files.iter().map(|file| file.name.as_str()).collect();
        if !names.is_empty() {
            error = error.hint(format!("{owner} has: {}", names.join(", ")));
        }
        error.hints.extend(self.broken.iter().map(|(_, cause)| format!("skipped {cause}")));
        error
    }
}

/// The files at any depth of `folder` that have this `extension`.
pub(crate) fn files_in(
    folder: &Path,
    extension: &'static str,
) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .follow_links(true)
        .max_depth(Some(MAX_FOLDER_DEPTH))
        .sort_by_file_name(Ord::cmp)
        .build();
    let fits =
        move |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension));
    let paths = walk.take(MAX_ENTRIES).flatten().map(ignore::DirEntry::into_path);
    paths.filter(move |path| fits(path) && path.is_file())
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
