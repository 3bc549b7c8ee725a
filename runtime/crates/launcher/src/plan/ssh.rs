//! ssh refuses an included file that neither root nor the user owns, and in a jail root's files
//! belong to `nobody`. So the jail gets copies of its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use subjail_base::name_table::fits;
use subjail_base::text;

use super::mounts::Mounts;
use crate::probe::names_in;
use crate::view::system;

const FOLDER: &str = "/etc/ssh";
const MAX_FILES: usize = 64;

pub(super) fn copy_included_files(mounts: &mut Mounts) {
    let mut files =
        included(&read_public(&Path::new(FOLDER).join("ssh_config")).unwrap_or_default());
    for index in 0..MAX_FILES {
        let Some(file) = files.get(index) else { break };
        // A mount needs the file itself, and the jail has the system's links to it.
        let Some(real) = file.canonicalize().ok().filter(|real| system::covers(real)) else {
            continue;
        };
        if let Some(text) = read_public(&real) {
            files.extend(included(&text));
            mounts.replace_system_file(&real, text.into_bytes());
        }
    }
}

fn read_public(file: &Path) -> Option<String> {
    let is_public = file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0);
    is_public.then(|| text::read_file(file).ok())?
}

fn included(config: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in config.lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        let is_include = words.next().is_some_and(|word| word.eq_ignore_ascii_case("include"));
        for pattern in words.filter(|_| is_include) {
            let (folder, wild) = pattern.rsplit_once('/').unwrap_or(("", pattern));
            let folder = Path::new(FOLDER).join(folder);
            let names = names_in(&folder, |name, _| fits(wild, name));
            files.extend(names.into_iter().map(|name| folder.join(name)));
        }
    }
    files
}
