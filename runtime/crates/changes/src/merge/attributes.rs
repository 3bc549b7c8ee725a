//! The one git attribute that a merge obeys: `merge=union`, which projects give their changelogs.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};

use crate::view::MergedFs;

/// Whether the `.gitattributes` files on `disk` ask to keep both sides of a conflict in `path`.
pub(super) fn is_union(disk: &MergedFs, path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1).take_while(|folder| disk.view(folder).is_some());
    let verdict = folders.find_map(|folder| {
        let name = path.strip_prefix(folder).ok()?.as_os_str().as_bytes();
        let text = disk.read(&folder.join(".gitattributes"));
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        text.rsplit(|&byte| byte == b'\n').find_map(|line| verdict_of(line, name))
    });
    verdict.unwrap_or(false)
}

/// `None` unless `line` matches `name` and says how it merges.
fn verdict_of(line: &[u8], name: &[u8]) -> Option<bool> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let pattern =
        words.next().filter(|word| !word.starts_with(b"#")).and_then(Pattern::from_bytes)?;
    let is_about_merging = |word: &&[u8]| {
        word.starts_with(b"merge=") || matches!(*word, b"merge" | b"-merge" | b"!merge" | b"binary")
    };
    let setting = words.rfind(is_about_merging).filter(|_| !pattern.is_negative())?;
    let start = memchr::memrchr(b'/', name).map(|slash| slash + 1);
    let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
    let matches =
        pattern.matches_repo_relative_path(name.into(), start, Some(false), Case::Sensitive, mode);
    matches.then_some(setting == b"merge=union")
}
