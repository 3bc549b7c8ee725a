//! The sandbox that a Codex caller says it is in, as a policy.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use subjail_base::{Error, Result};
use subjail_policy::{Mode, PathSet, Policy};
use url::Url;

use super::denied;

/// The keys of `_meta` that hold the state. The first is also the capability that asks for it.
pub(crate) const STATE_KEYS: [&str; 2] = ["codex/sandbox-state-meta", "codex/sandbox-state"];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Place {
    Path { path: String },
    Special { value: Special },
    GlobPattern { pattern: String },
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Special {
    Root,
    /// The system's folders, which every jail has.
    Minimal,
    SlashTmp,
    Tmpdir,
    ProjectRoots {
        subpath: Option<PathBuf>,
    },
}

/// The entries of a profile, by access.
#[derive(Default)]
struct Entries {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    deny: Vec<PathBuf>,
    globs: Vec<String>,
    has_unknown: bool,
}

/// The policy's workspace is the caller's folder.
///
/// What is not understood makes the caller read-only and offline in its folder, or in
/// `fallback` if it names none.
pub(super) fn read(state: &Value, fallback: &Path) -> Result<Policy> {
    let named = state["sandboxCwd"].as_str().and_then(absolute);
    let cwd = named.as_deref().unwrap_or(fallback);
    let profile = &state["permissionProfile"];
    let mut entries = Entries::of(profile, cwd)?;
    entries.has_unknown |= named.is_none();

    let writable: PathSet = entries.write.iter().map(|path| denied::resolve(path)).collect();
    let trusted = |path: &PathBuf| resolve_grant(path, &writable);
    let workspace = resolve_grant(cwd, &writable).ok_or_else(|| {
        Error::refused(
            format!(
                "your folder `{}` is missing, or behind a link that you can change",
                cwd.display()
            ),
            "ask the user to start you from the folder's real path",
        )
    })?;
    let read: Vec<_> = entries.read.iter().filter_map(trusted).collect();
    let write: Vec<_> = entries.write.iter().filter_map(trusted).collect();
    let granted: Vec<_> = read.iter().chain(&write).cloned().collect();
    let mut policy =
        Policy { hide: denied::hidden(&entries.deny, &granted), workspace, ..Policy::default() };
    let is_readable = granted.iter().any(|path| policy.workspace.starts_with(path));
    match profile["type"].as_str() {
        _ if entries.has_unknown => {}
        Some("disabled") => policy.mode = Mode::Full,
        _ if !is_readable => {
            // What the caller may read in its folder is all that a child sees of it.
            let unread = denied::hidden(std::slice::from_ref(&policy.workspace), &granted);
            policy.hide.extend(unread.iter());
        }
        _ => {
            policy.read = granted.iter().collect();
            policy.network.on = profile["network"] == "enabled";
            grant_writes(&mut policy, write, &entries.read);
        }
    }
    policy.patterns.hide.extend(denied::patterns(&entries.globs, &policy.workspace)?);
    Ok(policy)
}

impl Entries {
    fn of(profile: &Value, cwd: &Path) -> Result<Self> {
        let mut entries = Self::default();
        let files = &profile["file_system"];
        let listed = files["entries"].as_array();
        match (profile["type"].as_str(), files["type"].as_str()) {
            (Some("disabled"), _) => {}
            (Some("managed"), Some("unrestricted")) => entries.write.push("/".into()),
            (Some("managed"), Some("restricted")) if listed.is_some() => {}
            _ => entries.has_unknown = true,
        }
        listed.into_iter().flatten().try_for_each(|entry| entries.add(entry, cwd))?;
        Ok(entries)
    }

    fn add(&mut self, entry: &Value, cwd: &Path) -> Result<()> {
        let access = entry["access"].as_str();
        let is_grant = matches!(access, Some("read" | "write"));
        // An access that is not known is taken for a denial.
        self.has_unknown |= !is_grant && !matches!(access, Some("deny" | "none"));
        let path = match Place::deserialize(&entry["path"]) {
            Ok(Place::Path { path }) => absolute(&path),
            Ok(Place::Special { value }) => match value.path(cwd) {
                None => return Ok(()),
                path => path,
            },
            Ok(Place::GlobPattern { pattern }) if !is_grant => {
                self.globs.push(pattern);
                return Ok(());
            }
            _ => None,
        };
        match (path, access) {
            (Some(path), Some("read")) => self.read.push(path),
            (Some(path), Some("write")) => self.write.push(path),
            (Some(path), _) => self.deny.push(path),
            (None, Some("deny" | "none")) => {
                return Err(Error::refused(
                    format!("your sandbox denies a place that this server cannot read: {entry}"),
                    "do the work yourself; the user can write that rule as a plain path",
                ));
            }
            (None, _) => self.has_unknown = true,
        }
        Ok(())
    }
}

impl Special {
    fn path(self, cwd: &Path) -> Option<PathBuf> {
        match self {
            Self::Root => Some("/".into()),
            Self::Minimal => None,
            Self::SlashTmp => Some("/tmp".into()),
            Self::Tmpdir => absolute(&std::env::var("TMPDIR").ok()?),
            Self::ProjectRoots { subpath } => Some(cwd.join(subpath.unwrap_or_default())),
        }
    }
}

/// Of two entries the deeper one holds, so a readable path in a writable one is protected.
fn grant_writes(policy: &mut Policy, mut roots: Vec<PathBuf>, read_only: &[PathBuf]) {
    let workspace = policy.workspace.clone();
    for path in read_only.iter().flat_map(|path| denied::spellings(path)) {
        let is_above = |root: &PathBuf| path.starts_with(root) && path != *root;
        if workspace.starts_with(&path) {
            roots.retain(|root| !is_above(root));
        } else if roots.iter().any(is_above) {
            policy.protect.insert(path);
        }
    }
    policy.write = roots.into_iter().collect();
    let inside = policy.write.intersection(&[&workspace].into_iter().collect());
    if !inside.is_empty() {
        policy.mode = Mode::WorkspaceWrite;
        policy.only = (!inside.covers(&workspace)).then_some(inside);
    }
}

/// `path` resolved, unless the way leads through a link that the caller could have made.
fn resolve_grant(path: &Path, writable: &PathSet) -> Option<PathBuf> {
    let is_planted = |step: &Path| {
        let folder = step.parent().map(denied::resolve);
        step.is_symlink() && folder.is_some_and(|folder| writable.covers(&folder))
    };
    path.canonicalize().ok().filter(|_| !path.ancestors().any(is_planted))
}

/// An absolute path, written as one or as a `file:` URL.
fn absolute(text: &str) -> Option<PathBuf> {
    if text.starts_with('/') {
        return Some(text.into());
    }
    Url::parse(text).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}
