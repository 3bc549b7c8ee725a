//! Finds the toolchains for one launch, and checks that no program stands in for another.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Cause;
use subjail_base::text::path_flag;
use subjail_base::{ErrorKind, Result};

use super::finder::{Finder, Origin, Search};
use super::toolchains::Toolchains;
use super::{git, installations, known, programs, scripts};

const MAX_NOTICES: usize = 3;

/// A name that leads to one program on the host, and would lead to another in the jail.
#[derive(Serialize, Deserialize, thiserror::Error, Debug)]
#[error("`{name}` is `{}`, which the jail does not see, so it would run `{}`", real.display(), other.display())]
pub struct SwappedProgram {
    name: String,
    real: PathBuf,
    other: PathBuf,
}

impl Cause for SwappedProgram {
    const NAME: &'static str = "swapped-program";

    fn kind(&self) -> ErrorKind {
        ErrorKind::Refused
    }

    fn hints(&self) -> Vec<String> {
        let flag = path_flag("--read", &self.real).unwrap_or_else(|| "--read".into());
        vec![format!("`{flag}` shows it")]
    }
}

/// The toolchains, and a notice for each program on `PATH` that the jail has another of.
pub fn find_toolchains(search: Search) -> Result<(Toolchains, Vec<String>)> {
    let mut finder = Finder::new(search);
    known::add(&mut finder);
    git::add(&mut finder);
    let folders = programs::search_path(&finder);
    let lacking = programs::add_search_path(&mut finder, &folders);
    let command = programs::add_command(&mut finder, &folders);
    installations::add_those_in_opt(&mut finder);
    installations::hide_projects_among_sources(&mut finder);
    add_search_entries(&mut finder);

    let has_own_path = search.policy.env.contains("PATH");
    let swapped = |program| swapped(&finder, &folders, program).filter(|_| !has_own_path);
    if let Some(swap) = command.as_ref().and_then(swapped) {
        return Err(swap.into());
    }
    let notice = |swap: SwappedProgram| format!("{swap}; {}", swap.hints().concat());
    let notices = lacking.iter().filter_map(swapped).take(MAX_NOTICES).map(notice).collect();
    Ok((finder.finish(), notices))
}

fn swapped(finder: &Finder, folders: &[PathBuf], program: &PathBuf) -> Option<SwappedProgram> {
    let name = program.file_name().filter(|_| scripts::is_program(program))?;
    let mut namesakes =
        folders.iter().map(|folder| folder.join(name)).filter(|it| scripts::is_program(it));
    namesakes.next().filter(|first| first == program)?;
    let real_of = |path: &Path| {
        let route = finder.route_for(path, Origin::Anyone)?;
        let is_seen = finder.is_visible(&route.real);
        Some((route.real, is_seen))
    };
    let (real, _) = real_of(program).filter(|(_, is_seen)| !is_seen)?;
    let other = namesakes.find(|other| real_of(other).is_some_and(|(_, is_seen)| is_seen))?;
    Some(SwappedProgram { name: name.to_string_lossy().into_owned(), real, other })
}

/// Notes the entries of `PYTHONPATH` and the like that lead to something visible. They show nothing.
fn add_search_entries(finder: &mut Finder) {
    let Search { ecosystems, request, .. } = finder.search;
    let values =
        ecosystems.all(|tool| &tool.search_paths).filter_map(|name| request.variable(name));
    for entry in values.flat_map(std::env::split_paths).filter(|entry| entry.is_absolute()) {
        let route = finder.route_for(&entry, Origin::User);
        if let Some(route) = route.filter(|route| finder.is_visible(&route.real)) {
            finder.keep(route);
            finder.found.search_entries.insert(entry);
        }
    }
}
