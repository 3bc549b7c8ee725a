//! Finds each binary of an agent that an orchestrator could run, without walking the workspace.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use subjail_launcher::Request;

use crate::packaging::Packaging;

/// How many `node_modules` folders are looked into.
const MAX_MODULE_FOLDERS: usize = 20_000;

/// The binaries on the caller's `PATH`, and in the `node_modules` and virtual environments around
/// the workspace and the command. All are resolved.
pub(crate) fn find(
    packaging: &Packaging,
    request: &Request,
    workspace: &Path,
) -> BTreeSet<PathBuf> {
    let variable = |name| request.variable(name).unwrap_or_default();
    let listed = |name| std::env::split_paths(variable(name)).map(|path| workspace.join(path));
    let program = request
        .command
        .first()
        .and_then(|it| which::which_in(it, Some(variable("PATH")), workspace).ok());
    let named = request.command.iter().map(|argument| workspace.join(argument)).chain(program);
    let named: Vec<_> =
        named.filter_map(|path| Some([path.canonicalize().ok()?, path])).flatten().collect();

    let starts = named.iter().map(PathBuf::as_path).chain([workspace]);
    let mut places: BTreeSet<_> = starts.flat_map(Path::ancestors).map(Path::to_owned).collect();
    places.extend(entries(workspace));
    places.extend(listed("PATH").filter_map(|folder| Some(folder.parent()?.to_owned())));
    places.extend(listed("VIRTUAL_ENV"));

    let mut search = Search { packaging, found: BTreeSet::new(), seen: HashSet::new() };
    let programs = listed("PATH").map(|folder| folder.join(packaging.kind.name())).chain(named);
    search.found.extend(programs.filter_map(|program| packaging.behind(&program)));
    listed("NODE_PATH").for_each(|folder| search.node_modules(&folder));
    listed("PYTHONPATH").for_each(|folder| search.site_packages(&folder));
    for place in places {
        search.node_modules(&place.join("node_modules"));
        search.node_modules(&place.join("lib/node_modules"));
        for prefix in [place.join(".venv"), place] {
            let is_python = |path: &PathBuf| name_starts_with(path, "python");
            for version in entries(&prefix.join("lib")).filter(is_python) {
                search.site_packages(&version.join("site-packages"));
            }
        }
    }
    search.found
}

struct Search<'a> {
    packaging: &'a Packaging,
    found: BTreeSet<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Search<'_> {
    fn site_packages(&mut self, folder: &Path) {
        self.found.extend(self.packaging.behind(&folder.join(self.packaging.in_site_packages)));
    }

    fn node_modules(&mut self, folder: &Path) {
        let mut pending = vec![folder.to_owned()];
        while let Some(folder) = pending.pop() {
            let Ok(folder) = folder.canonicalize() else { continue };
            if self.seen.len() >= MAX_MODULE_FOLDERS || !self.seen.insert(folder.clone()) {
                continue;
            }
            for package in entries(&folder).flat_map(packages) {
                if name_starts_with(&package, self.packaging.kind.name()) {
                    self.found.extend(self.packaging.in_npm_package(&package));
                }
                // Node looks for a linked package's dependencies around its real place.
                if package.is_symlink()
                    && let Ok(real) = package.canonicalize()
                {
                    pending.extend(real.ancestors().map(|above| above.join("node_modules")));
                }
                pending.push(package.join("node_modules"));
            }
        }
    }
}

/// The packages that one entry of `node_modules` stands for: itself, or those in a scope.
fn packages(entry: PathBuf) -> Vec<PathBuf> {
    if name_starts_with(&entry, "@") { entries(&entry).collect() } else { vec![entry] }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_starts_with(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}
