//! Git's configuration as a jail gets it: who the user is and what they run, but no way to prove it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use subjail_base::name_table::fits;
use subjail_base::secrets::{FileKind, file_kind};
use subjail_changes::repository::{Config, Setting, redact_config};

use super::finder::{Finder, Origin};
use super::{programs, scripts};
use crate::probe::names_in;

/// Git's own limit on nested includes.
const MAX_DEPTH: usize = 10;
/// The keys are outside the jail, so signing could only make each commit fail.
const NO_SIGNING: &[u8] = b"\n[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n";
/// The same for `GIT_CONFIG_PARAMETERS`, which outranks every file.
pub(super) const NO_SIGNING_PARAMETERS: &str = "'commit.gpgsign=false' 'tag.gpgsign=false' 'tag.forcesignannotated=false' 'push.gpgsign=false'";

const FILE_KEYS: [&str; 7] = [
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "blame.ignorerevsfile",
    "mailmap.file",
    "diff.orderfile",
    "http.sslcainfo",
];
const COMMAND_KEYS: [&str; 12] = [
    "filter.*",
    "diff.textconv",
    "diff.command",
    "diff.external",
    "merge.driver",
    "core.pager",
    "core.editor",
    "core.fsmonitor",
    "interactive.difffilter",
    "pager.*",
    "hook.command",
    "alias.*",
];
/// A repository's own configuration may have come in an archive, so a file that it names outside
/// the repository counts only if its name says that it is meant for git.
const NAMES_FOR_GIT: [&str; 10] = [
    "*gitmessage*",
    "*.gitmsg",
    ".git-blame*",
    "*gitconfig*",
    "*ignore*",
    "*exclude*",
    "*attributes*",
    "*commit*template*",
    "*commit*m*s*g*",
    "*mailmap*",
];
const HOOK_NAMES: [&str; 6] =
    ["pre-*", "post-*", "*commit-msg*", "applypatch-msg*", "reference-transaction*", "fsmonitor-*"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    System,
    User,
    Repository,
}

pub(super) fn add(finder: &mut Finder) {
    let system = finder.variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
    let mut files = vec![(system, Level::System)];
    match finder.variable("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push((file, Level::User)),
        None => {
            let users = ["~/.gitconfig", "$XDG_CONFIG_HOME/git/config"].map(|it| finder.spelt(it));
            files.extend(users.into_iter().flatten().map(|file| (file, Level::User)));
        }
    }
    if let Some(repository) = finder.search.repository {
        let own =
            [repository.common_dir.join("config"), repository.git_dir.join("config.worktree")];
        files.extend(own.map(|file| (file, Level::Repository)));
        add_hooks_of_repository(finder, &repository.common_dir.join("hooks"));
        // `.git` may reach its folder through further links.
        let route = finder.route_for(&repository.top.join(".git"), Origin::Anyone);
        route.filter(|route| route.real == repository.git_dir).map(|route| finder.keep(route));
    }
    for (file, level) in files {
        add_config(finder, &file, level, 0);
    }
}

/// Every include is taken, whatever its condition, since the jail may work in other repositories.
fn add_config(finder: &mut Finder, file: &Path, level: Level, depth: usize) {
    let is_new = depth <= MAX_DEPTH && finder.seen.insert(file.to_owned());
    let Some(text) = is_new.then(|| finder.read_settings(file)).flatten() else { return };
    // A pull can change a file in the workspace, whichever configuration includes it.
    let is_anyones = file.canonicalize().is_ok_and(|it| finder.origin_of(&it) == Origin::Anyone);
    let level = if is_anyones { Level::Repository } else { level };
    let settings = Config::parse(text.as_bytes()).settings();
    if settings.is_empty() && level == Level::Repository {
        return;
    }
    for Setting { key, value, .. } in settings {
        add_setting(finder, (&key, &String::from_utf8_lossy(&value)), file, level, depth);
    }
    let redacted = redact_config(text.as_bytes());
    if finder.granted.covers(file) || redacted.is_none() && finder.found.is_system(file) {
        return;
    }
    if redacted.is_some() {
        finder.guard(file, redacted.clone());
    }
    let mut content = redacted.unwrap_or_else(|| text.into_bytes());
    content.extend(NO_SIGNING);
    finder.put_settings(file, content);
}

fn add_setting(
    finder: &mut Finder,
    (key, value): (&str, &str),
    file: &Path,
    level: Level,
    depth: usize,
) {
    let is_one_of = |keys: &[&str]| keys.iter().any(|pattern| fits(pattern, key.as_ref()));
    let is_users = level != Level::Repository;
    if is_one_of(&["*.gpgsign", "tag.forcesignannotated"]) {
        let is_appended = level == Level::User && is_one_of(&["commit.*", "tag.gpgsign"]);
        finder.found.git_would_sign |= !is_appended && value != "false";
    } else if is_one_of(&["include.path", "includeif.path"]) {
        let included = finder.spelt(value).unwrap_or_else(|| file.with_file_name(value));
        if is_users || is_meant_for_git(finder, &included) {
            add_config(finder, &included, level, depth + 1);
        }
    } else if is_one_of(&COMMAND_KEYS) {
        let origin = if is_users { Origin::User } else { Origin::Anyone };
        let words = shlex::split(value.trim_start_matches('!')).unwrap_or_default();
        let paths = Vec::from_iter(words.iter().filter_map(|word| finder.spelt(word)));
        for program in paths.iter().filter(|path| scripts::is_code(path)) {
            programs::add_with_environment(finder, program, origin);
        }
    } else if let Some(path) = path_in(finder, value) {
        match key {
            "core.hookspath" if !is_users => add_hooks_of_repository(finder, &path),
            "core.hookspath" => programs::add_scripts(finder, &path),
            "init.templatedir" if is_users => finder.show(&path),
            "lfs.storage" if is_users || is_lfs_store(&path) => drop(finder.show_cache(&path)),
            _ if !is_one_of(&FILE_KEYS) || !path.is_file() => {}
            _ if is_users || is_meant_for_git(finder, &path) => finder.show(&path),
            _ => log::debug!("the jail lacks `{value}`, which only the repository's `{key}` names"),
        }
    }
}

/// The absolute path that `value` spells, unless it leads to a credential.
fn path_in(finder: &Finder, value: &str) -> Option<PathBuf> {
    let is_harmless = |real: PathBuf| !finder.search.credentials.covers(&real);
    finder.spelt(value).filter(|path| path.canonicalize().is_ok_and(is_harmless))
}

fn is_lfs_store(folder: &Path) -> bool {
    let names = names_in(folder, |_, _| true);
    let is_lfss =
        |name| ["objects", "tmp", "incomplete", "cache", "logs"].iter().any(|it| name == *it);
    names.iter().all(|name| is_lfss(name.as_os_str()))
}

fn is_meant_for_git(finder: &Finder, file: &Path) -> bool {
    file.canonicalize().is_ok_and(|real| {
        let name = real.file_name().unwrap_or_default();
        let is_named = NAMES_FOR_GIT.iter().any(|pattern| fits(pattern, name))
            || real.parent().is_some_and(|folder| folder.ends_with(".config/git"));
        let is_secret = file_kind(&real, false) == Some(FileKind::Secret);
        finder.granted.covers(&real)
            || is_named && !is_secret && !finder.search.credentials.covers(&real)
    })
}

/// Git skips a hook that it cannot find, so a check would pass in silence. Of a folder that only the
/// repository names, the jail gets just the programs that are named as hooks.
fn add_hooks_of_repository(finder: &mut Finder, folder: &Path) {
    let is_hook = |name: &OsStr| {
        HOOK_NAMES.iter().any(|pattern| fits(pattern, name)) && !fits("*.sample", name)
    };
    for name in names_in(folder, |name, _| is_hook(name)) {
        let Some(route) = finder.route_for(&folder.join(name), Origin::Anyone) else { continue };
        let real = route.real.clone();
        if real.file_name().is_some_and(is_hook)
            && scripts::is_program(&real)
            && !finder.search.credentials.covers(&real)
        {
            finder.keep(route);
            finder.show(&real);
            programs::add_needs_of_launcher(finder, &real, Origin::Anyone);
        }
    }
}
