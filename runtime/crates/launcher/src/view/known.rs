//! Shows what the table of ecosystems lists: each tool's caches, installations and settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_base::name_table::fits;
use subjail_base::secrets;

use super::ecosystems::Tool;
use super::finder::{Finder, Origin};
use super::installations::{self, Shown};
use super::{programs, scripts, system};

pub(super) fn add(finder: &mut Finder) {
    let search = finder.search;
    let mut projects = vec![&search.policy.workspace];
    projects.extend(search.repository.map(|repository| &repository.top));
    projects.dedup();
    let projects: Vec<_> =
        projects.into_iter().map(|top| (top, finder.probe.names(top, |_, _| true))).collect();
    let in_projects: Vec<_> = projects.iter().flat_map(|(_, names)| names).collect();
    let tools =
        Vec::from_iter(search.ecosystems.tools().map(|tool| (tool, add_home(finder, tool))));
    for (tool, home) in &tools {
        add_folders(finder, tool, home.as_deref());
        add_listed(finder, tool, home.as_deref());
    }
    for (tool, home) in &tools {
        add_settings(finder, tool, home.as_deref(), &in_projects);
        // A project may have its own version of a file such as `~/.npmrc`.
        for name in tool.settings.iter().filter_map(|file| file.strip_prefix("~/")) {
            for (top, _) in projects.iter().filter(|(_, names)| names.iter().any(|it| it == name)) {
                let file = Some(top.join(name)).filter(|file| !file.is_symlink());
                file.and_then(|file| finder.read_settings(&file))
                    .inspect(|text| note_references(finder, text));
            }
        }
    }
    for name in search.ecosystems.all(|tool| &tool.environments) {
        for (top, _) in projects.iter().filter(|(_, names)| names.iter().any(|it| it == name)) {
            programs::add_environment(finder, &top.join(name), Origin::Anyone);
        }
    }
}

/// Where `pattern` starts, and the rest of it. A variable may list several places.
fn starts<'a>(finder: &Finder, home: Option<&Path>, pattern: &'a str) -> (Vec<PathBuf>, &'a str) {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    match first {
        "." => (Vec::from_iter(home.map(Path::to_owned)), rest),
        "" => (vec!["/".into()], rest),
        _ if first.starts_with(['~', '$']) => {
            let value = finder.spelt(first);
            let places = value.iter().flat_map(std::env::split_paths);
            (places.filter(|place| place.is_absolute()).collect(), rest)
        }
        _ => (Vec::from_iter(home.map(Path::to_owned)), pattern),
    }
}

fn existing(finder: &Finder, home: Option<&Path>, patterns: &[String]) -> Vec<PathBuf> {
    let matches = |pattern: &String| {
        let (starts, rest) = starts(finder, home, pattern);
        Vec::from_iter(starts.iter().flat_map(|start| finder.glob(start, rest)))
    };
    patterns.iter().flat_map(matches).collect()
}

/// Where the tool's home is, whether it exists or not.
fn home_of(finder: &Finder, tool: &Tool) -> Option<PathBuf> {
    tool.home.iter().find_map(|pattern| {
        let (starts, rest) = starts(finder, None, pattern);
        starts.first().map(|start| start.join(rest).components().collect())
    })
}

/// Returns the tool's home, if it exists.
fn add_home(finder: &mut Finder, tool: &Tool) -> Option<PathBuf> {
    let home = home_of(finder, tool)?;
    let exists = finder.probe.exists(&home);
    if exists || !finder.found.private.covers(&home) && !system::covers(&home) {
        finder.make_private(&home);
    }
    let real = exists.then(|| finder.follow(&home))??;
    finder.tool_homes.insert(real.clone());
    Some(real)
}

fn add_folders(finder: &mut Finder, tool: &Tool, home: Option<&Path>) {
    for cache in existing(finder, home, &tool.caches) {
        finder.show_cache(&cache).inspect(|real| installations::guard(finder, real, tool));
    }
    // A tool makes its cache when it first needs it.
    let variables = tool.caches.iter().filter_map(|pattern| pattern.strip_prefix('$'));
    for cache in Vec::from_iter(variables.filter_map(|name| finder.variable(name))) {
        if !finder.is_visible(&cache) && !finder.probe.exists(&cache) {
            finder.make_private(&cache);
        }
    }
    for path in existing(finder, home, &tool.show) {
        add_path(finder, &path, tool);
    }
}

/// A tool may write its list on behalf of a checkout, so a line shows only a recognised toolchain.
fn add_listed(finder: &mut Finder, tool: &Tool, home: Option<&Path>) {
    for list in existing(finder, home, &tool.lists) {
        for line in finder.read_settings(&list).unwrap_or_default().lines() {
            let folder = Some(Path::new(line)).filter(|folder| folder.is_absolute());
            let route = folder.and_then(|folder| finder.route_for(folder, Origin::Anyone));
            if let Some(route) = route.filter(|route| !finder.is_visible(&route.real))
                && installations::add(finder, &route.real, &[], Origin::Anyone) != Shown::Nothing
            {
                finder.keep(route);
            }
        }
    }
}

/// Shows an installation, a program or a plain file that the user named.
fn add_path(finder: &mut Finder, path: &Path, tool: &Tool) {
    if !finder.probe.is_folder(path) {
        programs::add_program(finder, path, Origin::User);
        return finder.show(path);
    }
    let Some(real) = finder.follow(path) else { return };
    if !finder.is_visible(&real) {
        finder.show(&real);
        let mut tools = vec![tool];
        tools.extend(finder.search.ecosystems.tools().filter(|it| !it.parts.is_empty()));
        tools.into_iter().for_each(|tool| installations::guard(finder, &real, tool));
    }
    programs::add_environment(finder, &real, finder.origin_of(&real));
}

fn add_settings(finder: &mut Finder, tool: &Tool, home: Option<&Path>, in_projects: &[&OsString]) {
    for file in existing(finder, home, &tool.settings) {
        let Some(text) = finder.read_settings(&file) else { continue };
        let stripped = secrets::strip(&file, &text);
        let route = finder.route_for(&file, Origin::Anyone);
        if route.is_some_and(|route| finder.origin_of(&route.real) == Origin::User) {
            add_named_paths(finder, tool, &stripped.text);
        }
        note_references(finder, &stripped.text);
        if stripped.had_secrets {
            finder.guard(&file, Some(stripped.text.clone().into_bytes()));
        }
        if !finder.found.is_system(&file) {
            finder.put_settings(&file, stripped.text.into_bytes());
        }
    }
    for file in existing(finder, home, &tool.scripts) {
        let Some(text) = finder.read_settings(&file) else { continue };
        if scripts::holds_secret(&file, &text) {
            log::debug!("the jail lacks `{}`, which holds a secret", file.display());
            finder.guard(&file, None);
        } else if !finder.found.is_system(&file) {
            finder.put_settings(&file, text.into_bytes());
        }
    }
    let is_marker = |marker: &String| in_projects.iter().any(|name| fits(marker, name));
    if !tool.defaults.is_empty() && (home.is_some() || tool.projects.iter().any(is_marker)) {
        add_defaults(finder, tool);
    }
}

fn note_references(finder: &mut Finder, text: &str) {
    let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    finder.found.references.extend(names.map(str::to_owned));
}

fn add_defaults(finder: &mut Finder, tool: &Tool) {
    let home = home_of(finder, tool).unwrap_or_default();
    for (file, line) in &tool.defaults {
        let Some(place) = finder.spelt(file).and_then(|file| finder.place_of(&file)) else {
            continue;
        };
        let key = line.split([' ', '=', ':']).next().unwrap_or_default();
        let content = finder.found.settings.entry(place).or_default();
        if !String::from_utf8_lossy(content).contains(key) {
            let line = line.replace("{home}", &home.to_string_lossy());
            *content = [line.as_bytes(), b"\n", content].concat();
        }
    }
}

/// Shows what the tool's `path-keys` name in the text of a settings file.
fn add_named_paths(finder: &mut Finder, tool: &Tool, text: &str) {
    if !tool.path_keys.iter().any(|key| text.contains(key)) {
        return;
    }
    let is_between_words = |c: char| c.is_whitespace() || "\"'=<>,[]|".contains(c);
    let mut is_under_key = false;
    for line in text.lines() {
        let mut words = line.split(is_between_words).filter(|word| !word.is_empty());
        let is_key =
            |word: &str| tool.path_keys.iter().any(|key| key == word.trim_end_matches(':'));
        // A list may go on with one item in each line.
        let is_item = line.trim_start().starts_with(['-', '"', '/', '~']);
        is_under_key = is_under_key && is_item || words.by_ref().any(is_key);
        let words = words.take_while(|word| is_under_key && !is_closing_tag(line, word));
        let paths = words.filter_map(|word| finder.spelt(word.trim_start_matches("file://")));
        for path in Vec::from_iter(paths) {
            add_named_path(finder, &path, tool);
        }
    }
}

fn is_closing_tag(line: &str, word: &str) -> bool {
    word.starts_with('/') && line.contains(&format!("<{word}>"))
}

fn add_named_path(finder: &mut Finder, path: &Path, tool: &Tool) {
    let Some(real) = finder.route_for(path, Origin::User).map(|route| route.real) else { return };
    if finder.is_visible(&real) && !real.is_dir() {
        return drop(finder.follow(path));
    }
    let is_secret = finder.search.credentials.covers(&real);
    if is_secret || real.join(".git").exists() {
        log::debug!("the jail lacks `{}`, which a setting names", path.display());
    } else if real.is_dir() && !real.join("bin").exists() {
        finder.show_cache(path).inspect(|real| installations::guard(finder, real, tool));
    } else if real.is_dir() || scripts::is_code(&real) || is_certificate(finder, &real) {
        add_path(finder, path, tool);
    }
}

fn is_certificate(finder: &mut Finder, file: &Path) -> bool {
    finder.read_settings(file).is_some_and(|text| secrets::is_public_key(text.as_bytes()))
}
