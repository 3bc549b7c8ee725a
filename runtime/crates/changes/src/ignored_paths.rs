//! Names and measures the ignored paths that a run changed, which a plain apply leaves out.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use subjail_base::IgnoredPath;

use crate::entry::{Entry, name_in, shown};
use crate::run_layers::RunLayers;
use crate::view::LayerStack;

const MAX_NAMED: usize = 100;
/// Where package managers install a project's dependencies.
const DEPENDENCY_FOLDERS: [&str; 5] = [".venv", "venv", "node_modules", "vendor", "site-packages"];
/// What programs write into those folders when they merely run.
const CACHES: [&str; 6] = ["__pycache__", ".cache", ".vite", ".vite-temp", ".tmp", ".lock"];

/// The ignored `folders` and `files`: dependencies first, then the largest.
pub(crate) fn describe(
    run_layers: &RunLayers,
    folders: &[PathBuf],
    files: &[Entry],
) -> io::Result<Vec<IgnoredPath>> {
    let workspace = &run_layers.context.policy.workspace;
    let empty = |path: &Path| IgnoredPath { path: name_in(workspace, path), ..Default::default() };
    let mut all = Vec::new();
    for entry in shown(files).iter().map(|change| change.entry) {
        let bytes = entry.after.content().map_or(0, |content| content.size());
        all.push(IgnoredPath { bytes, ..empty(&entry.path) });
    }
    for (root, stack) in run_layers.files() {
        let written = LayerStack::partial(&root.path, &stack.fresh);
        for folder in folders.iter().filter(|folder| folder.starts_with(&root.path)) {
            let mut ignored = empty(folder);
            measure(&written, folder, &mut ignored)?;
            all.push(ignored);
        }
    }
    all.sort_by_key(|it| Reverse((it.has_dependencies, it.bytes)));
    all.truncate(MAX_NAMED);
    Ok(all)
}

fn measure(written: &LayerStack, top: &Path, ignored: &mut IgnoredPath) -> io::Result<()> {
    let is_among = |names: &[&str], name: &OsStr| names.iter().any(|it| name == *it);
    let is_dependencies = top.file_name().is_some_and(|it| is_among(&DEPENDENCY_FOLDERS, it));
    let mut pending = vec![(top.to_owned(), is_dependencies)];
    while let Some((folder, is_dependencies)) = pending.pop() {
        let place = written.place(&folder)?;
        for name in place.names()? {
            let is_dependency = is_dependencies && !is_among(&CACHES, &name);
            let (node, path) = (place.find(&name)?.node, folder.join(&name));
            if !node.is_folder() {
                let bytes = node.content().map_or(0, |content| content.size());
                ignored.bytes = ignored.bytes.saturating_add(bytes);
                ignored.has_dependencies |= is_dependency;
            } else if path.as_os_str().len() <= crate::MAX_PATH_BYTES {
                pending.push((path, is_dependency));
            }
        }
    }
    Ok(())
}
