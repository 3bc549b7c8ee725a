//! Which paths a jail does not see: those asked for, by name or by pattern, and the default ones.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{Dir, FileType};
use subjail_base::text::path_flag;
use subjail_base::{Error, Result};
use subjail_changes::repository::Repository;
use subjail_policy::{Mode, PathSet, Policy};

use super::workspace::Resolver;
use crate::caller::Caller;

/// Each costs an entry in a mask layer, at every launch.
const MAX_MATCHES: usize = 100_000;
/// Checked before the index, which is then not read for the usual case.
const TEMPLATE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];

fn is_pattern(entry: &str) -> bool {
    entry.starts_with('!') || entry.contains(['*', '?', '['])
}

fn exists(caller: &Resolver, top: &Path, entry: &str) -> bool {
    [caller, &caller.within(top)]
        .iter()
        .any(|from| from.caller.resolve(&from.absolute(entry.as_ref())).is_ok())
}

/// The paths that `--hide` entries stand for. Only a pattern makes it walk `top`.
pub(super) fn expand(caller: &Resolver, top: &Path, entries: &[String]) -> Result<PathSet> {
    let (patterns, paths): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| is_pattern(entry) && !exists(caller, top, entry));
    let mut hidden = caller.restricted_from_either(top, &paths);
    if !patterns.is_empty() {
        hidden.extend(caller.restricted(&matches(
            caller.caller,
            top,
            &compile(caller, top, &patterns)?,
        )?));
    }
    Ok(hidden)
}

/// A line for each `--hide` path that is not there, since a misspelt one hides nothing.
pub(super) fn unmatched(caller: &Resolver, top: &Path, entries: &[String]) -> Vec<String> {
    let is_missing = |entry: &&String| !is_pattern(entry) && !exists(caller, top, entry);
    let notice =
        |entry| format!("`--hide {entry}` names nothing; `'**/{entry}'` would match at any depth");
    entries.iter().filter(is_missing).map(notice).collect()
}

fn compile(caller: &Resolver, top: &Path, patterns: &[&String]) -> Result<Gitignore> {
    let bad = |cause: String| {
        Error::bad_input(cause, "write it as in a .gitignore at the top of the workspace")
    };
    let mut builder = GitignoreBuilder::new(top);
    for pattern in patterns {
        let line = match caller.absolute(pattern.as_ref()).strip_prefix(top) {
            Ok(inside) if pattern.starts_with(['/', '~']) || pattern.starts_with("./") => {
                format!("/{}", inside.display())
            }
            _ if pattern.starts_with('~') || pattern.starts_with("../") => {
                return Err(bad(format!("the pattern `{pattern}` reaches outside the workspace")));
            }
            _ => pattern.to_string(),
        };
        builder
            .add_line(None, &line)
            .map_err(|cause| bad(format!("`--hide {pattern}`: {cause}")))?;
    }
    builder.build().map_err(|cause| bad(cause.to_string()))
}

fn matches(caller: &Caller, top: &Path, patterns: &Gitignore) -> Result<Vec<PathBuf>> {
    let (mut found, mut folders) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        // What cannot be listed cannot be searched, yet a child could open names that it guesses.
        let Some(entries) = list(caller, &folder) else {
            found.push(folder);
            continue;
        };
        for (path, kind) in entries {
            if patterns.matched(&path, kind.is_dir()).is_ignore() {
                found.push(path);
            } else if kind.is_dir() && !path.ends_with(".git") {
                folders.push(path);
            }
        }
        if found.len() > MAX_MATCHES {
            return Err(Error::bad_input(
                format!("the `--hide` patterns match more than {MAX_MATCHES} paths"),
                "hide whole folders in place of the files in them",
            ));
        }
    }
    Ok(found)
}

fn list(caller: &Caller, folder: &Path) -> Option<Vec<(PathBuf, FileType)>> {
    let mut entries = Vec::new();
    for entry in Dir::new(caller.open_folder(folder).ok()?).ok()? {
        let entry = entry.ok()?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            let path = folder.join(name);
            let is_folder = || caller.open_folder(&path).is_ok();
            let kind = match entry.file_type() {
                FileType::Unknown if is_folder() => FileType::Directory,
                kind => kind,
            };
            entries.push((path, kind));
        }
    }
    Some(entries)
}

/// Hides the store, credentials and untracked `.env` files, except those that `--read` names.
/// Returns the git configuration files that the jail sees without their credentials.
pub(super) fn add_defaults(
    &Resolver { caller, base }: &Resolver,
    repository: Option<&Repository>,
    credentials: &PathSet,
    named: &[PathBuf],
    policy: &mut Policy,
    notices: &mut Vec<String>,
) -> Vec<(PathBuf, Vec<u8>)> {
    if let Some(jail) = &caller.parent
        && jail.policy.mode < Mode::Full
    {
        // The parent's are inherited, and what it made itself is no secret of the user's.
        let current = |(path, at_launch): &(PathBuf, Vec<u8>)| {
            let now =
                caller.open_file(path).and_then(subjail_base::text::read).map(String::into_bytes);
            (path.clone(), now.unwrap_or_else(|_| at_launch.clone()))
        };
        return jail.layout.redacted.iter().map(current).collect();
    }
    if policy.mode == Mode::Full {
        return Vec::new();
    }
    let mut shown = policy.readable();
    shown.extend(repository.map(|repository| &repository.top));
    let is_named = |path: &Path| named.iter().any(|named| named == path);
    let exposes = |secret: &&Path| {
        shown.covers(secret)
            && !policy.workspace.starts_with(secret)
            && !named.iter().any(|named| named.starts_with(secret))
    };
    let secrets: Vec<_> = credentials.iter().filter(exposes).map(Path::to_owned).collect();
    let store = caller.host.store.root();
    policy.hide.extend(shown.covers(store).then_some(store));

    let mut tops = vec![&policy.workspace];
    tops.extend(
        repository.map(|repository| &repository.top).filter(|&top| *top != policy.workspace),
    );
    let is_tracked = |path: &Path| repository.is_some_and(|repository| repository.tracks(path));
    let mut unshown: Vec<_> = tops.into_iter().flat_map(|top| dotenv_files(caller, top)).collect();
    unshown.retain(|path| {
        !caller.resolve(path).is_ok_and(|real| is_named(&real))
            && !is_tracked(path)
            && !policy.hide.covers(path)
    });
    unshown.extend(secrets);
    let mut redacted = repository.map(Repository::redacted_configs).unwrap_or_default();
    redacted.retain(|(path, _)| !is_named(path));

    let brief = |path: &Path| path.strip_prefix(&policy.workspace).unwrap_or(path).to_owned();
    // A flag's path starts where the caller is.
    let flag = |path: &Path| {
        let named = if base == policy.workspace { brief(path) } else { path.to_owned() };
        path_flag("--read", &named).unwrap_or_default()
    };
    notices.extend(
        unshown.iter().map(|path| {
            format!("`{}` is hidden; `{}` shows it", brief(path).display(), flag(path))
        }),
    );
    notices.extend(redacted.iter().map(|(path, _)| {
        format!(
            "credentials in `{}` are hidden; `{}` shows them",
            brief(path).display(),
            flag(path)
        )
    }));
    policy.hide.extend(unshown);
    redacted
}

/// A folder named `.env` is a Python environment, and stays.
fn dotenv_files(caller: &Caller, top: &Path) -> Vec<PathBuf> {
    let is_dotenv = |name: &str| {
        (name.starts_with(".env.") || name.ends_with(".env") || name == ".dev.vars")
            && !TEMPLATE_WORDS
                .contains(&name.trim_end_matches(".env").rsplit('.').next().unwrap_or(name))
    };
    let entries = list(caller, top).unwrap_or_default().into_iter();
    let files = entries.filter(|(_, kind)| !kind.is_dir()).map(|(path, _)| path);
    files.filter(|path| path.file_name().and_then(OsStr::to_str).is_some_and(is_dotenv)).collect()
}
