//! Makes the command, everything on the caller's `PATH` and the project's environment work in the jail.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::finder::{Finder, Origin};
use super::installations::{self, Shown};
use super::scripts::{self, Script};

/// The folders of programs that lie one level below the top of their installation.
const BIN_NAMES: [&str; 4] = ["bin", "sbin", "condabin", "shims"];
/// How many files of one folder are read to see whether they are launchers.
const MAX_LAUNCHERS: usize = 64;
/// More links than this in the `bin` of an installation are a package manager's, and lead into it.
const MAX_HAND_MADE_LINKS: usize = 64;

/// The caller's `PATH`, in order.
pub(super) fn search_path(finder: &Finder) -> Vec<PathBuf> {
    let path = finder.search.request.variable("PATH").unwrap_or_default();
    let (workspace, mut seen) = (&finder.search.policy.workspace, BTreeSet::new());
    let folders = std::env::split_paths(path).map(|folder| workspace.join(folder));
    folders.filter(|folder| seen.insert(folder.clone())).collect()
}

/// Returns the programs on `PATH` that the jail still lacks.
pub(super) fn add_search_path(finder: &mut Finder, folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut lacking = Vec::new();
    for folder in folders {
        let Some(real) = finder.follow(folder) else { continue };
        let origin = finder.origin_of(&real);
        finder.programs.push(real.clone());
        let is_hand_made = real.starts_with("/usr/local") || !finder.found.is_system(&real);
        let names = if finder.granted.covers(&real) {
            add_environment(finder, above(&real), Origin::Anyone);
            links_out_of(finder, &real)
        } else if !is_hand_made {
            continue;
        } else if finder.is_visible(&real) || add_folder(finder, &real, origin) {
            links_out_of(finder, &real)
        } else {
            let names = finder.probe.names(&real, |_, kind| kind != FileType::Directory);
            lacking.extend(names.into_iter().map(|name| folder.join(name)));
            continue;
        };
        for name in names {
            if !add_program(finder, &real.join(&name), origin) {
                lacking.push(folder.join(name));
            }
        }
    }
    lacking
}

/// Shows the program that the request names. Returns its path if the jail still lacks it.
pub(super) fn add_command(finder: &mut Finder, folders: &[PathBuf]) -> Option<PathBuf> {
    let request = finder.search.request;
    let name = Path::new(request.command.first().filter(|_| request.agent.is_none())?);
    let is_path = name.components().count() > 1;
    let program = match is_path {
        true => request.cwd.join(name),
        false => {
            folders.iter().map(|folder| folder.join(name)).find(|it| scripts::is_program(it))?
        }
    };
    let folder = program.parent()?;
    let origin = match finder.route_for(folder, Origin::User) {
        Some(_) if is_path && !finder.caller_may_read(&program) => Origin::Anyone,
        Some(route) => finder.origin_of(&route.real),
        None => Origin::Anyone,
    };
    if is_path {
        // A virtual environment's `python` is a link that leads out of it.
        add_environment(finder, above(folder), Origin::Anyone);
    }
    let is_shown = add_program(finder, &program, origin);
    if let Some(real) = finder.route_for(&program, Origin::Anyone).map(|route| route.real)
        && is_shown
        && !finder.found.is_system(&real)
    {
        let origin = if origin == Origin::User { finder.origin_of(&real) } else { origin };
        add_needs_of_launcher(finder, &real, origin);
    }
    (!is_shown && !is_path).then_some(program)
}

/// Shows a virtual environment, if `folder` is one, and the Python that it was made from.
pub(super) fn add_environment(finder: &mut Finder, folder: &Path, origin: Origin) {
    let settings = folder.join("pyvenv.cfg");
    let Some(text) = finder.seen.insert(settings.clone()).then(|| finder.read_settings(&settings))
    else {
        return;
    };
    let (Some(text), Some(route)) = (text, finder.route_for(folder, Origin::Anyone)) else {
        return;
    };
    if finder.is_visible(&route.real)
        || installations::add(finder, &route.real, &[], origin) != Shown::Nothing
    {
        finder.keep(route);
    }
    add_program(finder, &folder.join("bin/python"), Origin::Anyone);
    // The environment's own `python` may be a copy, which finds its library through this line.
    let base = text.lines().find_map(|line| line.strip_prefix("home")?.trim().strip_prefix('='));
    if let Some(base) = base.map(|base| Path::new(base.trim())).filter(|base| base.is_absolute()) {
        add_program(finder, &base.join("python3"), Origin::Anyone);
    }
}

/// The symlinks in `folder` that may lead out of it: one for each target.
fn links_out_of(finder: &Finder, folder: &Path) -> Vec<OsString> {
    let links = finder.probe.names(folder, |_, kind| kind == FileType::Symlink);
    if links.len() > MAX_HAND_MADE_LINKS && finder.found.shows_folder_around(above(folder)) {
        return Vec::new();
    }
    let mut targets = BTreeSet::new();
    let leads_somewhere_new = |link: &OsString| {
        folder.join(link).read_link().is_ok_and(|target| {
            target.components().count() > 1 && targets.insert(target.into_os_string())
        })
    };
    links.into_iter().filter(leads_somewhere_new).collect()
}

/// Shows a folder of programs that the user named, with the installation around it. Returns whether
/// it could.
fn add_folder(finder: &mut Finder, folder: &Path, origin: Origin) -> bool {
    if !finder.is_fit(folder) || !finder.probe.is_folder(folder) {
        return false;
    }
    let programs = finder.probe.names(folder, |_, kind| kind != FileType::Directory);
    let shown = match prefix_of(folder) {
        Some(prefix) => add_installation(finder, prefix, &programs, origin),
        None => Shown::Nothing,
    };
    finder.show_unknown(folder);
    if matches!(shown, Shown::Parts | Shown::Nothing) {
        finder
            .found
            .secrets
            .extend(Some(folder.join(".git")).filter(|git| finder.probe.exists(git)));
        add_needs_of_launchers(finder, folder, origin);
    }
    true
}

/// Shows a folder of hooks or other scripts, and what they run.
pub(super) fn add_scripts(finder: &mut Finder, folder: &Path) {
    let Some(real) = finder.follow(folder) else { return };
    let origin = finder.origin_of(&real);
    finder.show_unknown(&real);
    finder.found.secrets.extend(Some(real.join(".git")).filter(|git| finder.probe.exists(git)));
    add_needs_of_launchers(finder, &real, origin);
    for link in links_out_of(finder, &real) {
        add_program(finder, &real.join(link), origin);
    }
    let names = finder.probe.names(&real, |_, kind| kind != FileType::Directory);
    for name in names.iter().take(MAX_LAUNCHERS).filter(|_| origin == Origin::User) {
        add_code_named_in(finder, &real.join(name));
    }
}

/// Shows the code that the user's `script` runs or reads in, apart from any that holds a secret.
fn add_code_named_in(finder: &mut Finder, script: &Path) {
    let real = finder.route_for(script, Origin::Anyone).map(|route| route.real);
    let real = real.filter(|real| finder.origin_of(real) == Origin::User);
    let Some(text) = real.and_then(|real| Script::read(&real)) else { return };
    let words = text.paths().flat_map(|word| text.readings(word, above(script)));
    let paths = words.filter_map(|word| finder.spelt(&word));
    let lacking = paths.filter(|path| !finder.found.is_system(path) && scripts::is_code(path));
    for file in Vec::from_iter(lacking) {
        if scripts::is_compiled(&file)
            || finder.read_settings(&file).is_some_and(|code| !scripts::holds_secret(&file, &code))
        {
            add_with_environment(finder, &file, Origin::User);
        }
    }
}

/// Shows a program, and the virtual environment that it is in, if any.
pub(super) fn add_with_environment(finder: &mut Finder, program: &Path, origin: Origin) {
    add_environment(finder, above(above(program)), origin);
    add_program(finder, program, origin);
}

fn above(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn prefix_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| BIN_NAMES.iter().any(|name| folder.ends_with(name)))
}

fn add_installation(
    finder: &mut Finder,
    prefix: &Path,
    programs: &[OsString],
    origin: Origin,
) -> Shown {
    let origin = if finder.caller_may_read(prefix) { origin } else { Origin::Anyone };
    let shown = installations::add(finder, prefix, programs, origin);
    if shown == Shown::Runtime {
        add_environment(finder, prefix, origin);
    }
    shown
}

/// Shows a program and its installation. Returns whether the jail has what `program` leads to.
pub(super) fn add_program(finder: &mut Finder, program: &Path, origin: Origin) -> bool {
    let Some(route) = finder.route_for(program, origin) else { return !program.exists() };
    let real = route.real.clone();
    if finder.granted.covers(&real) && origin == Origin::User {
        finder.keep(route);
        return add_program(finder, &real, Origin::Anyone);
    }
    if !finder.is_visible(&real) && finder.seen.insert(real.clone()) && scripts::is_code(&real) {
        show_program(finder, &real, origin);
    }
    let is_shown = finder.is_visible(&real);
    finder.programs.extend((origin == Origin::User).then_some(real));
    is_shown.then(|| finder.keep(route));
    is_shown
}

fn show_program(finder: &mut Finder, real: &Path, origin: Origin) {
    let (Some(folder), Some(name)) = (real.parent(), real.file_name()) else { return };
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    match (origin, prefix_of(folder), packages) {
        (Origin::Anyone, None, _) => {}
        (Origin::Anyone, Some(prefix), _) => {
            add_installation(finder, prefix, &[], origin);
            scripts::is_python(real).then(|| finder.show(real));
        }
        (Origin::User, _, Some(packages)) => finder.show(packages),
        (Origin::User, Some(_), _) if add_folder(finder, folder, origin) => {}
        (Origin::User, ..) => {
            let shown = add_installation(finder, folder, &[name.to_owned()], origin);
            finder.show(real);
            if shown == Shown::Parts && installations::keeps_state(finder, folder) {
                add_code_in(finder, folder);
            }
            if shown != Shown::Whole {
                add_needs_of_launcher(finder, real, origin);
            }
        }
    }
}

/// Shows the programs and libraries in a tool's own folder, and not the login that may lie there too.
fn add_code_in(finder: &mut Finder, folder: &Path) {
    let files = finder.probe.names(folder, |_, kind| kind == FileType::RegularFile);
    let files = files.iter().take(MAX_LAUNCHERS).map(|name| folder.join(name));
    for file in files.filter(|file| scripts::is_code(file)) {
        finder.caller_may_read(&file).then(|| finder.show(&file));
    }
}

fn add_needs_of_launchers(finder: &mut Finder, folder: &Path, origin: Origin) {
    let files = finder.probe.names(folder, |_, kind| kind == FileType::RegularFile);
    for name in files.into_iter().take(MAX_LAUNCHERS) {
        add_needs_of_launcher(finder, &folder.join(name), origin);
    }
}

/// Shows what `file` needs, if it is a script.
pub(super) fn add_needs_of_launcher(finder: &mut Finder, file: &Path, origin: Origin) {
    let (Some(script), Some(folder)) = (Script::read(file), file.parent()) else { return };
    let lacking = |word: &str| finder.spelt(word).filter(|path| !finder.found.is_system(path));
    let commands = script.commands().flat_map(|word| script.readings(word, folder));
    let commands = commands.filter_map(|word| lacking(&word)).filter(|it| scripts::is_code(it));
    let assigned = script.assigned().filter_map(|(_, word)| lacking(word));
    let assigned = assigned.filter(|it| scripts::is_program(it));
    for program in Vec::from_iter(commands.chain(assigned)) {
        add_with_environment(finder, &program, origin);
    }
    let top = prefix_of(folder).unwrap_or(folder);
    if origin == Origin::Anyone
        || !script.finds_itself()
        || finder.is_visible(top)
        || !finder.is_fit(top)
    {
        return;
    }
    for name in finder.probe.names(top, |name, _| script.names(name)) {
        let neighbour = top.join(name);
        let is_data_folder = neighbour.is_dir() && !installations::is_project(finder, &neighbour);
        if (is_data_folder || scripts::is_code(&neighbour)) && finder.caller_may_read(&neighbour) {
            finder.show_unknown(&neighbour);
        }
    }
}
