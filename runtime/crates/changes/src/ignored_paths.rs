//! Names and measures the ignored paths that a run changed, which a plain apply leaves out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::IgnoredPath;

use crate::base::stored::StoredLayer;
use crate::entry::{Entry, name_in, shown};
use crate::name::Name;
use crate::run_layers::RunLayers;
use crate::view::{Layer, LayerStack};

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
    for (root, stack) in run_layers.files().filter(|_| !folders.is_empty()) {
        let own = folders.iter().filter(|folder| folder.starts_with(&root.path));
        let mut own: Vec<_> = own.map(|folder| (&**folder, Size::default())).collect();
        let alone = |layer: &Layer| LayerStack::partial(&root.path, std::slice::from_ref(layer));
        for layer in &stack.unkept {
            add_layer(&alone(layer), None, &mut own)?;
        }
        for kept in &stack.kept {
            add_layer(&alone(&kept.open()?), Some(kept), &mut own)?;
        }
        all.extend(own.into_iter().map(|(folder, Size { bytes, has_dependencies, .. })| {
            IgnoredPath { bytes, has_dependencies, ..empty(folder) }
        }));
    }
    all.sort_by_key(|it| Reverse((it.has_dependencies, it.bytes)));
    all.truncate(MAX_NAMED);
    Ok(all)
}

/// What one layer, or several, hold of an ignored folder.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Size {
    bytes: u64,
    has_dependencies: bool,
    /// The folder was removed or made anew, so the layers beneath add nothing.
    is_final: bool,
}

/// Adds what `layer` has of each folder. A `kept` layer remembers that for the runs that lie on it.
fn add_layer(
    layer: &LayerStack,
    kept: Option<&StoredLayer>,
    folders: &mut [(&Path, Size)],
) -> io::Result<()> {
    let note = kept.map(|kept| kept.0.join("sizes"));
    let read = |note| serde_json::from_slice(&std::fs::read(note).ok()?).ok();
    let known: Vec<(Name, Size)> = note.as_ref().and_then(read).unwrap_or_default();
    let mut known: HashMap<_, _> = known.into_iter().map(|it| (it.0.into_path(), it.1)).collect();
    let count = known.len();
    for (folder, total) in folders.iter_mut().filter(|(_, total)| !total.is_final) {
        let size = known.get(*folder).map_or_else(|| measure(layer, folder), |size| Ok(*size))?;
        known.insert(folder.to_owned(), size);
        *total = Size {
            bytes: total.bytes.saturating_add(size.bytes),
            has_dependencies: total.has_dependencies || size.has_dependencies,
            is_final: size.is_final,
        };
    }
    if let Some(note) = note.filter(|_| known.len() > count) {
        let known: Vec<_> = known.iter().map(|(path, size)| (Name::new(path), size)).collect();
        // Without it, the next run measures again.
        let _ = std::fs::write(note, serde_json::to_vec(&known)?);
    }
    Ok(())
}

fn measure(written: &LayerStack, top: &Path) -> io::Result<Size> {
    let is_among = |names: &[&str], name: &OsStr| names.iter().any(|it| name == *it);
    let is_dependencies = top.file_name().is_some_and(|it| is_among(&DEPENDENCY_FOLDERS, it));
    let is_final = written.place(top)?.is_sealed;
    let mut ignored = Size { bytes: 0, has_dependencies: is_dependencies && is_final, is_final };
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
    Ok(ignored)
}
