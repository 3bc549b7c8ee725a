//! Tells how much of a folder around a program belongs to that program.
//!
//! An SDK needs all of its folder, but `~/work/bin` must not bring `~/work` with it. What the folder
//! holds decides, by the markers in `ecosystems.toml`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use subjail_base::name_table::fits;
use subjail_base::secrets;

use super::ecosystems::Tool;
use super::finder::{Finder, Origin};
use super::system;
use crate::probe::Listing;

/// Folders in which people unpack SDKs, one beside the other.
const SHELVES: [&str; 5] = ["sdk", "sdks", "opt", "toolchains", "applications"];
/// Some vendors install in `/opt/VENDOR/PRODUCT/VERSION`.
const OPT_DEPTH: usize = 3;
/// A folder under `/opt` with more folders than this holds data, not products.
const MAX_PRODUCTS: usize = 16;

/// The parts of an installation that people add files of their own to.
const OPEN_PARTS: [&str; 3] = ["bin", "sbin", "ssl"];
const SOURCE_FOLDERS: [&str; 2] = ["/usr/src", "/usr/local/src"];
/// Elsewhere an installed package has these too. Among sources, they mark a project.
const MANIFESTS: [&str; 3] = ["package.json", "requirements*.txt", "setup.py"];

/// What was made of a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shown {
    Whole,
    /// The parts of a language's runtime or virtual environment.
    Runtime,
    /// Only the usual parts, if any, so a launcher in it may need more.
    Parts,
    Nothing,
}

/// A folder and its entries.
struct Listed<'a> {
    path: &'a Path,
    entries: Listing,
}

impl<'a> Listed<'a> {
    fn new(finder: &Finder, path: &'a Path) -> Self {
        Self { path, entries: finder.probe.list(path) }
    }

    fn names(&self) -> impl Iterator<Item = &OsString> {
        self.entries.iter().map(|(name, _)| name)
    }

    fn of_kind(&self, wanted: FileType) -> impl Iterator<Item = PathBuf> {
        let entries = self.entries.iter().filter(move |(_, kind)| *kind == wanted);
        entries.map(|(name, _)| self.path.join(name))
    }

    fn lists(&self, pattern: &str) -> bool {
        self.names().any(|name| fits(pattern, name))
    }

    /// What exists of `pattern`. The listing saves a system call for most.
    fn find(&self, finder: &Finder, pattern: &str) -> Vec<PathBuf> {
        let first = pattern.split('/').next().unwrap_or_default();
        if self.lists(first) { finder.glob(self.path, pattern) } else { Vec::new() }
    }

    fn has(&self, finder: &Finder, markers: fn(&Tool) -> &Vec<String>) -> bool {
        finder.search.ecosystems.all(markers).any(|marker| match marker.contains('/') {
            true => !self.find(finder, marker).is_empty(),
            false => self.lists(marker),
        })
    }

    fn is_project(&self, finder: &Finder) -> bool {
        self.has(finder, |tool| &tool.project_markers)
    }

    fn is_package(&self, finder: &Finder) -> bool {
        self.is_named_for_a_version() || self.has(finder, |tool| &tool.package_markers)
    }

    fn is_named_for_a_version(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_version = |three: &[u8]| {
            three[0].is_ascii_digit() && three[1] == b'.' && three[2].is_ascii_digit()
        };
        name.windows(3).any(is_version)
    }
}

pub(super) fn is_project(finder: &Finder, folder: &Path) -> bool {
    Listed::new(finder, folder).is_project(finder)
}

/// Shows as much of `prefix` as belongs to the `programs` in it or in its `bin`.
pub(super) fn add(
    finder: &mut Finder,
    prefix: &Path,
    programs: &[OsString],
    origin: Origin,
) -> Shown {
    if !finder.is_fit(prefix) {
        let is_personal = origin == Origin::User && finder.personal.iter().any(|it| it == prefix);
        if is_personal && finder.probe.is_folder(&prefix.join("bin")) {
            ["lib", "libexec"].iter().for_each(|part| finder.show_unknown(&prefix.join(part)));
        }
        return Shown::Nothing;
    }
    let folder = Listed::new(finder, prefix);
    let is_project = folder.is_project(finder);
    let shown = if origin == Origin::Anyone && is_project {
        Shown::Nothing
    } else if folder.has(finder, |tool| &tool.sdk_markers) {
        Shown::Whole
    } else if folder.lists(".git") {
        // Beside the programs of a checkout stands source code, which is none of the jail's business.
        Shown::Nothing
    } else if origin == Origin::User
        && !is_project
        && !folder.lists("pyvenv.cfg")
        && !keeps_state(finder, prefix)
        && (folder.is_package(finder) || is_named_as_an_sdk(prefix, programs))
    {
        Shown::Whole
    } else if folder.has(finder, |tool| &tool.runtime_markers) {
        Shown::Runtime
    } else if origin == Origin::User {
        Shown::Parts
    } else {
        Shown::Nothing
    };
    show(finder, &folder, shown, origin);
    shown
}

/// A folder such as `~/.tool` or `~/.local/share/tool` often has a login beside the programs.
pub(super) fn keeps_state(finder: &Finder, folder: &Path) -> bool {
    let is_hidden = folder.file_name().is_some_and(|name| fits(".*", name));
    let shared = ["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| finder.variable(name));
    is_hidden
        || finder.tool_homes.contains(folder)
        || shared.iter().any(|shared| shared.as_deref() == folder.parent())
}

fn is_named_as_an_sdk(prefix: &Path, programs: &[OsString]) -> bool {
    let name = prefix.file_name().unwrap_or_default().to_string_lossy();
    let first_word = name.split(['-', '_', '.']).next().unwrap_or_default();
    let shelf = prefix.parent().and_then(Path::file_name).unwrap_or_default();
    programs.iter().any(|program| program.eq_ignore_ascii_case(first_word) || *program == *name)
        || name.to_ascii_lowercase().contains("sdk")
        || SHELVES.iter().any(|known| fits(known, shelf))
}

fn show(finder: &mut Finder, folder: &Listed, shown: Shown, origin: Origin) {
    let ecosystems = finder.search.ecosystems;
    let is_part = |name: &&OsString| ecosystems.all(|tool| &tool.parts).any(|it| fits(it, name));
    match shown {
        Shown::Nothing => return,
        Shown::Whole => {
            if folder.has(finder, |tool| &tool.sdk_markers) {
                finder.show(folder.path);
            } else {
                finder.show_unknown(folder.path);
                let parts = folder
                    .names()
                    .filter(|name| is_part(name) && !OPEN_PARTS.iter().any(|it| *name == it));
                finder.found.published.extend(parts.map(|name| folder.path.join(name)));
            }
            let inner = folder.of_kind(FileType::Directory);
            finder.found.secrets.extend(inner.filter(|inner| inner.join(".git").exists()));
        }
        // One mount is cheaper than one for each part.
        _ if folder.names().all(|name| is_part(&name)) => finder.show(folder.path),
        _ => {
            for part in folder.names().filter(is_part).map(|name| folder.path.join(name)) {
                let stays_inside =
                    || part.canonicalize().is_ok_and(|it| it.starts_with(folder.path));
                if origin == Origin::User || stays_inside() {
                    finder.show(&part);
                }
            }
        }
    }
    if shown == Shown::Parts {
        let open = folder
            .of_kind(FileType::Directory)
            .filter(|part| OPEN_PARTS.iter().any(|it| part.ends_with(it)));
        let open = Vec::from_iter(open.filter(|part| finder.found.shows_folder_around(part)));
        finder.found.unknown.extend(open);
    }
    ecosystems.tools().for_each(|tool| guard_listed(finder, folder, tool));
}

/// Keeps out the secrets that `tool` is known to store in `folder`.
pub(super) fn guard(finder: &mut Finder, folder: &Path, tool: &Tool) {
    if !tool.inner_secrets.is_empty() || !tool.inner_settings.is_empty() {
        guard_listed(finder, &Listed::new(finder, folder), tool);
    }
}

fn guard_listed(finder: &mut Finder, folder: &Listed, tool: &Tool) {
    for pattern in &tool.inner_secrets {
        let secrets = folder.find(finder, pattern);
        finder.found.secrets.extend(secrets);
    }
    for pattern in &tool.inner_settings {
        for file in folder.find(finder, pattern) {
            let Some(text) = finder.read_settings(&file) else { continue };
            let stripped = secrets::strip(&file, &text);
            if stripped.had_secrets {
                finder.guard(&file, Some(stripped.text.into_bytes()));
            }
        }
    }
}

/// Keeps out the projects that lie among the system's sources, as a container's `/usr/src/app` does.
pub(super) fn hide_projects_among_sources(finder: &mut Finder) {
    for top in SOURCE_FOLDERS.map(Path::new) {
        for path in Vec::from_iter(Listed::new(finder, top).of_kind(FileType::Directory)) {
            let is_wanted = finder.granted.covers(&path)
                || finder.granted.beneath(&path).next().is_some()
                || finder.found.private.beneath(&path).next().is_some()
                || finder.programs.iter().any(|program| program.starts_with(&path));
            // A kernel's headers and modules have a Makefile too, and builds need them.
            let folder = Listed::new(finder, &path);
            let markers = finder.search.ecosystems.all(|tool| &tool.project_markers);
            let mut markers = markers.filter(|marker| *marker != "makefile").chain(MANIFESTS);
            let is_release = folder.is_named_for_a_version() && !folder.lists(".git");
            if !is_wanted && !is_release && markers.any(|marker| folder.lists(marker)) {
                finder.found.secrets.push(path);
            }
        }
    }
}

/// Shows the installations under `/opt`, which scripts and the system's links name by path. The
/// projects and the services' data that lie there too stay out.
pub(super) fn add_those_in_opt(finder: &mut Finder) {
    // Only at `/opt` itself does the plan take root's rights away.
    let is_safe =
        |top: &PathBuf| top == Path::new(system::OPT) || !rustix::process::geteuid().is_root();
    let Some(top) = finder.follow(system::OPT.as_ref()).filter(is_safe) else { return };
    let top = Listed::new(finder, &top);
    let [mut level, mut links] =
        [FileType::Directory, FileType::Symlink].map(|kind| Vec::from_iter(top.of_kind(kind)));
    for depth in 1..=OPT_DEPTH {
        for path in std::mem::take(&mut level) {
            let is_home = finder.found.private.covers(&path);
            if is_home || finder.is_visible(&path) || finder.search.credentials.covers(&path) {
                continue;
            }
            let folder = Listed::new(finder, &path);
            let has_programs =
                ["bin", "sbin", "lib", "lib64", "*.so", "*.jar"].map(|it| folder.lists(it));
            if folder.is_project(finder) || !finder.is_fit(&path) {
                log::debug!("`{}` is taken for a project, and stays out", path.display());
            } else if has_programs.contains(&true) {
                let is_whole =
                    folder.has(finder, |tool| &tool.sdk_markers) || folder.is_package(finder);
                show(
                    finder,
                    &folder,
                    if is_whole { Shown::Whole } else { Shown::Parts },
                    Origin::Anyone,
                );
            } else if depth < OPT_DEPTH && folder.entries.len() <= MAX_PRODUCTS {
                level.extend(folder.of_kind(FileType::Directory));
                links.extend(folder.of_kind(FileType::Symlink));
            }
        }
    }
    // Such as `/opt/tool`, which leads to the current version.
    for link in links {
        let route = finder.route_for(&link, Origin::User);
        let is_shown = |real: &Path| finder.found.in_opt.beneath(real).next().is_some();
        if let Some(route) = route.filter(|it| is_shown(&it.real) || finder.is_visible(&it.real)) {
            finder.keep(route);
        }
    }
}
