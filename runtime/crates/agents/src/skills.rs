//! Shows a jail the user's skills, and nothing else of the folders that they lie in.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use subjail_launcher::plan::JailExtras;
use subjail_policy::Policy;

/// Links each skill of `folders` into the jail's folder `into`. The first of a name wins.
pub(crate) fn add(folders: &[PathBuf], into: &Path, policy: &Policy, extras: &mut JailExtras) {
    let mut names = HashSet::new();
    for folder in folders.iter().filter_map(|folder| folder.canonicalize().ok()) {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let Ok(skill) = entry.path().canonicalize() else { continue };
            let name = entry.file_name();
            let is_wanted = skill.is_dir()
                && !name.as_encoded_bytes().starts_with(b".")
                && !policy.hide.covers(&skill)
                && (skill.starts_with(&folder) || skill.join("SKILL.md").is_file());
            if is_wanted && names.insert(name.clone()) {
                let shown = if skill.starts_with(&folder) { &folder } else { &skill };
                if !extras.shown.contains(shown) {
                    extras.shown.push(shown.clone());
                }
                extras.links.push((into.join(name), skill));
            }
        }
    }
}
