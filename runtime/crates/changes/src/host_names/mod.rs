//! Questions to the table of what the host loads.

use std::path::Path;
use std::sync::LazyLock;

use subjail_base::Category;
use subjail_base::name_table::{NameTable, section};

const TABLE: &str = include_str!("table.txt");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    StartsPrograms,
    Loaded,
}

const HELD: [(&str, Use); 2] = [("starts programs", Use::StartsPrograms), ("loaded", Use::Loaded)];

static USES: LazyLock<NameTable<Use>> = LazyLock::new(|| NameTable::new(TABLE, &HELD));
static CATEGORIES: LazyLock<NameTable<Category>> = LazyLock::new(|| {
    let (ci, instructions) = (("ci", Category::Ci), ("instructions", Category::Instructions));
    NameTable::new(TABLE, &[ci, instructions, ("build", Category::Build)])
});
/// The folders that a held name must lie in, such as `.config`.
static PARENTS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let names = HELD.iter().flat_map(|(heading, _)| listed(heading));
    names.flat_map(|name| name.trim_end_matches('/').rsplit('/').skip(1)).collect()
});
static GIT_COMMANDS: LazyLock<NameTable<()>> =
    LazyLock::new(|| NameTable::new(TABLE, &[("git command", ())]));
static RUNNERS: LazyLock<NameTable<()>> =
    LazyLock::new(|| NameTable::new(TABLE, &[("runner", ())]));

pub(crate) fn listed(heading: &str) -> impl Iterator<Item = &'static str> {
    section(TABLE, heading)
}

/// Whether a search for what the host loads starts at `path`, be it a file, a folder or a link.
pub(crate) fn is_start(path: &Path) -> bool {
    USES.get(path, false).or_else(|| USES.get(path, true)).is_some() || is_parent(path)
}

/// What the host does with `path`, by its names below `top`.
pub(crate) fn use_of(path: &Path, top: &Path) -> Option<Use> {
    let own = || USES.get(path, false).or_else(|| USES.get(path, true));
    (path != top).then(|| own().or_else(|| USES.around(path, top)))?
}

/// Whether a link at `path` gives held names to files of the folder that it leads to.
pub(crate) fn is_parent(path: &Path) -> bool {
    path.file_name().is_some_and(|name| PARENTS.iter().any(|it| name.eq_ignore_ascii_case(it)))
}

pub(crate) fn is_git_command(key: &str) -> bool {
    GIT_COMMANDS.get(key.as_ref(), false).is_some()
}

pub(crate) fn is_runner(word: &str) -> bool {
    RUNNERS.get(word.as_ref(), false).is_some()
}

/// What kind of file `path` is, if a reviewer should look at it twice.
pub(crate) fn category(path: &Path) -> Option<Category> {
    CATEGORIES.get(path, false).or_else(|| CATEGORIES.around(path, "/".as_ref()))
}
