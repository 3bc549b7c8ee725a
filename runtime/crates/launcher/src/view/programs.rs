//! Makes the command, and everything on the caller's `PATH`, work in the jail.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::toolchains::Finder;
use crate::probe::names_in;

/// What stands beside an installed `bin` folder, and its programs need.
const PREFIX_PARTS: &[&str] = &[
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "conda-meta",
    "ssl",
    "conf",
    "jmods",
    "pkg",
    "Cellar",
    "opt",
    "Homebrew",
];

pub(super) fn add(finder: &mut Finder) {
    let path = finder.request.variable("PATH").unwrap_or_default();
    let mut folders: Vec<_> =
        std::env::split_paths(path).filter(|folder| folder.is_absolute()).collect();
    folders.sort();
    folders.dedup();
    for folder in folders {
        let Some(real) = finder.follow(&folder).filter(|real| !finder.is_given(real)) else {
            continue;
        };
        if finder.is_visible(&real) || add_folder(finder, &real) {
            links_out_of(&real).iter().for_each(|link| add_program(finder, link));
        }
    }
    let request = finder.request;
    let named =
        request.command.first().map(Path::new).filter(|program| program.components().count() > 1);
    let named = named.map(|program| request.cwd.join(program));
    if let Some(program) = named.filter(|program| finder.caller_may_read(program)) {
        // A virtual environment's `python` is a link that leads out of it.
        let environment = program.parent().filter(|bin| bin.with_file_name("pyvenv.cfg").exists());
        let environment = environment.filter(|bin| finder.caller_may_read(bin));
        environment.and_then(|bin| finder.follow(bin)).map(|bin| add_folder(finder, &bin));
        add_program(finder, &program);
    }
}

/// The symlinks in `folder` that lead further than to a neighbour: one for each target.
fn links_out_of(folder: &Path) -> Vec<PathBuf> {
    let may_be_link = |_: &_, kind| matches!(kind, FileType::Symlink | FileType::Unknown);
    let links = names_in(folder, may_be_link).into_iter().map(|name| folder.join(name));
    let mut targets = BTreeSet::new();
    let leads_somewhere_new = |link: &PathBuf| {
        link.read_link().is_ok_and(|target| {
            target.components().count() > 1 && targets.insert(target.into_os_string())
        })
    };
    links.filter(leads_somewhere_new).collect()
}

/// Shows a folder of programs, with the installation around it. Returns whether it could.
fn add_folder(finder: &mut Finder, folder: &Path) -> bool {
    if !folder.is_dir() || !finder.is_fit(folder) {
        return false;
    }
    finder.show(folder);
    if folder.join(".git").exists() {
        finder.leave_out(folder.join(".git"));
    }
    // Beside the `bin` of a checkout stands source code, which is none of the jail's business.
    let is_installation = |prefix: &&Path| finder.is_fit(prefix) && !prefix.join(".git").exists();
    if let Some(prefix) =
        folder.parent().filter(|_| folder.ends_with("bin")).filter(is_installation)
    {
        for part in PREFIX_PARTS.iter().map(|part| prefix.join(part)).filter(|part| part.exists()) {
            finder.show(&part);
        }
    }
    true
}

fn add_program(finder: &mut Finder, program: &Path) {
    let is_program = |real: &PathBuf| {
        real.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let Some(real) =
        finder.follow(program).filter(|real| !finder.is_visible(real)).filter(is_program)
    else {
        return;
    };
    match (real.ancestors().filter(|folder| folder.ends_with("node_modules")).last(), real.parent())
    {
        (Some(packages), _) => finder.show(packages),
        (None, Some(folder)) if folder.ends_with("bin") && add_folder(finder, folder) => {}
        _ => finder.show(&real),
    }
}
