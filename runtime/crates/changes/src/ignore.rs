//! Git's ignore rules, and the index that makes exceptions to them.
//!
//! A scan reads them from the files that the run started with, so a child cannot hide a change by
//! editing `.gitignore`.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gix_config::file::{Metadata, includes, init};
use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};
use subjail_base::paths;

use super::folder::{Folder, normalize};
use super::node::{Content, Node};
use super::root::Root;
use super::view::{LayerStack, MergedFs};
use crate::repository::{Config, Repository, index, shared_config_files};

/// The rules that hold in one folder.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// Outermost first. The last pattern that matches decides.
    files: Vec<Arc<PatternFile>>,
    pub checkout: Option<Arc<Checkout>>,
}

struct PatternFile {
    /// The length of the folder's path and its slash. Patterns match what follows.
    prefix: usize,
    patterns: Vec<Pattern>,
}

pub(crate) struct Checkout {
    pub repository: Repository,
    pub hash_bytes: usize,
    case: Case,
    tracked: OnceLock<Vec<Vec<u8>>>,
}

impl Rules {
    /// The rules for what `root` holds. `disk` gets the host's folders of the repository around it,
    /// where it has none of its own. `known` is the repository of the run's workspace.
    pub fn of_root(
        disk: &mut MergedFs,
        root: &Root,
        known: Option<&Repository>,
    ) -> io::Result<Self> {
        let known = known.filter(|it| root.path.starts_with(&it.top)).cloned();
        let around =
            known.or_else(|| Repository::discover(&root.path)).filter(|_| !root.is_private);
        for path in around.iter().flat_map(|it| [&it.top, &it.common_dir]) {
            if disk.view(path).is_none() {
                disk.0.extend(Folder::open(path).map(|folder| LayerStack::live(path, folder)));
            }
        }
        Self::starting_at(disk, &root.path, around.as_ref())
    }

    /// The rules for what `folder` holds, with those of the folders above it in its repository.
    pub fn starting_at(
        disk: &MergedFs,
        folder: &Path,
        around: Option<&Repository>,
    ) -> io::Result<Self> {
        let Some(repository) = around else { return Self::default().enter(disk, folder) };
        let mut rules = Self::of(disk, repository.clone()).with_file_in(disk, &repository.top);
        let mut path = repository.top.clone();
        for name in folder.strip_prefix(&path).into_iter().flatten() {
            path.push(name);
            if rules.matches(&path, true) && rules.tracks(disk, &path) == Some(false) {
                // The workspace is no part of that repository.
                return Self::default().enter(disk, folder);
            }
            rules = rules.enter(disk, &path)?;
        }
        Ok(rules)
    }

    /// The rules in `folder`, which these rules' folder holds.
    pub fn enter(&self, disk: &MergedFs, folder: &Path) -> io::Result<Self> {
        let marker = folder.join(".git");
        let git_dir = match disk.node(&marker)? {
            Node::Folder(_) => Some(marker),
            Node::File(..) => {
                disk.read(&marker).strip_prefix(b"gitdir:").map(|it| join(folder, it))
            }
            _ => None,
        };
        let inner = git_dir.map(|git_dir| {
            let common_dir = join(&git_dir, &disk.read(&git_dir.join("commondir")));
            Self::of(disk, Repository { top: folder.to_owned(), git_dir, common_dir })
        });
        Ok(inner.unwrap_or_else(|| self.clone()).with_file_in(disk, folder))
    }

    fn of(disk: &MergedFs, repository: Repository) -> Self {
        let config = Config::parse(&disk.read(&repository.common_dir.join("config")));
        let (excludes, case) = host_settings(&repository);
        let mut rules = Self::default();
        if let Some(path) = excludes.map(|path| normalize(&repository.top.join(path))) {
            let is_staged = path.starts_with(&repository.top) && disk.view(&path).is_some();
            let from_host = || path.is_file().then(|| std::fs::read(&path).ok()).flatten();
            let text = if is_staged { disk.read(&path) } else { from_host().unwrap_or_default() };
            rules.add(&repository.top, &text);
        }
        rules.add(&repository.top, &disk.read(&repository.common_dir.join("info/exclude")));
        let hash_bytes = config.hash_bytes();
        let checkout = Checkout { repository, hash_bytes, case, tracked: OnceLock::new() };
        Self { checkout: Some(Arc::new(checkout)), ..rules }
    }

    /// Adds the `.gitignore` that `disk` has in `folder`.
    pub fn with_file_in(mut self, disk: &MergedFs, folder: &Path) -> Self {
        self.add(folder, &disk.read(&folder.join(".gitignore")));
        self
    }

    fn add(&mut self, folder: &Path, text: &[u8]) {
        let lines =
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&it| it == b'\n');
        let lines = lines.filter(|line| !line.starts_with(b"#")).map(without_line_end);
        let patterns: Vec<_> = lines.filter_map(Pattern::from_bytes).collect();
        if !patterns.is_empty() {
            let prefix = folder.as_os_str().len() + usize::from(folder.parent().is_some());
            self.files.push(Arc::new(PatternFile { prefix, patterns }));
        }
    }

    /// Whether the patterns ignore `path`, which is absolute. The folders above it are not tested.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let case = self.checkout.as_ref().map_or(Case::Sensitive, |checkout| checkout.case);
        let verdict = self.files.iter().rev().find_map(|file| {
            let path = path.as_os_str().as_bytes().get(file.prefix..)?;
            let name_start = memchr::memrchr(b'/', path).map(|slash| slash + 1);
            // A walk asks about every file, and the last letter rules out most patterns.
            let may_match = |pattern: &&Pattern| match pattern.text.last().zip(path.last()) {
                Some((ours, theirs)) if ours.is_ascii_alphanumeric() => {
                    ours.eq_ignore_ascii_case(theirs)
                }
                _ => true,
            };
            file.patterns.iter().rev().filter(may_match).find(|pattern| {
                let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
                pattern.matches_repo_relative_path(
                    path.into(),
                    name_start,
                    Some(is_folder),
                    case,
                    mode,
                )
            })
        });
        verdict.is_some_and(|pattern| !pattern.is_negative())
    }

    /// A number that differs between rules that differ, within one process.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.files.iter().for_each(|file| (file.prefix, &file.patterns).hash(&mut hasher));
        self.checkout.as_ref().map(|it| (it.case, &it.repository.git_dir)).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether the index lists `path` or something beneath it. `None` outside a repository.
    pub fn tracks(&self, disk: &MergedFs, path: &Path) -> Option<bool> {
        let checkout = self.checkout.as_ref()?;
        let tracked = checkout.tracked.get_or_init(|| checkout.read_index(disk));
        let name = path.strip_prefix(&checkout.repository.top).ok()?.as_os_str().as_bytes();
        let prefix = [name, b"/"].concat();
        let next = tracked.get(tracked.partition_point(|listed| *listed < prefix));
        let is_listed = tracked.binary_search_by(|listed| listed.as_slice().cmp(name)).is_ok();
        Some(is_listed || next.is_some_and(|listed| listed.starts_with(&prefix)))
    }
}

impl Checkout {
    fn read_index(&self, disk: &MergedFs) -> Vec<Vec<u8>> {
        let open = |name: &str| match disk.node(&self.repository.git_dir.join(name)) {
            Ok(Node::File(_, Content::Loose(file))) => file.root.file(&file.path).ok(),
            _ => None,
        };
        index::tracked(open, self.hash_bytes)
    }
}

/// The variables that [`host_settings`] reads.
pub(crate) const VARIABLES: [&str; 4] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"];

/// `core.excludesFile` and `core.ignoreCase`, as the host's git reads them for `repository`.
///
/// They come from the host's own files. A configuration that a child wrote could name any file of
/// the host, and the child would learn its lines from what is then ignored.
fn host_settings(repository: &Repository) -> (Option<PathBuf>, Case) {
    let home = paths::home();
    let own = home.as_deref().map(|home| paths::config_home(home).join("git"));
    let files = shared_config_files().into_iter().chain(repository.config_files());
    let mut includes = includes::Options::follow_without_conditional(home.as_deref());
    includes.conditional.git_dir = Some(&repository.git_dir);
    let options = init::Options { includes, lossy: true, ignore_io_errors: true };
    let (mut excludes, mut case) = (own.map(|it| it.join("ignore")), Case::Sensitive);
    for path in files.filter(|path| may_have_ignore_settings(path)) {
        let read = gix_config::File::from_paths_metadata([Metadata::api().at(&path)], options);
        let Ok(Some(file)) = read else {
            log::debug!("`{}` does not parse, so its ignore settings are unused", path.display());
            continue;
        };
        if let Some(value) = file.string("core.excludesFile") {
            let value = Path::new(OsStr::from_bytes(&value));
            excludes = Some(paths::expand_home(value, home.as_deref().unwrap_or("/".as_ref())));
        }
        if let Ok(Some(folds)) = file.boolean("core.ignoreCase") {
            case = if folds { Case::Fold } else { Case::Sensitive };
        }
    }
    (excludes, case)
}

/// Most files have none, and to parse one costs a launch far more than this does.
fn may_have_ignore_settings(file: &Path) -> bool {
    let text = file.is_file().then(|| std::fs::read(file).ok()).flatten();
    let text = text.unwrap_or_default().to_ascii_lowercase();
    let has = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
    ["excludesfile", "ignorecase", "include"].into_iter().any(has)
}

/// Drops a carriage return, and the trailing spaces that no backslash quotes.
fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let end = line.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    let backslashes = line[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
    &line[..line.len().min(end + backslashes % 2)]
}

/// The path that a line in one of git's files names, with no look at the disk.
fn join(base: &Path, line: &[u8]) -> PathBuf {
    normalize(&base.join(OsStr::from_bytes(line.trim_ascii())))
}
