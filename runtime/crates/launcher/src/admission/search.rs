//! Searches the granted folders once, for secrets and for what the policy's patterns match.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::secrets::{self, FileKind};
use subjail_changes::list::{FileList, Kind};
use subjail_changes::repository::Repository;
use subjail_policy::{Field, Mode, PathSet, Patterns, Policy};

use super::error::{BadEntry, Problem};
use super::walk::{Found, Pending, Visitor, Walk, is_below_git_folder};
use crate::caller::Caller;
use crate::view::Toolchains;

/// Each hidden path costs an entry in a mask layer, at every launch.
const MAX_HIDDEN: usize = 100_000;
/// Each read-only path costs a mount. Past this many, a write succeeds and is left out afterwards.
const MAX_READ_ONLY: usize = 1_000;
/// How many files with ordinary names are opened to see whether they hold a key.
const MAX_OPENED: usize = 100;
/// How many entries of a program's folder are searched, the shallowest first.
const TOOLCHAIN_ENTRIES: usize = 1_000;

/// A file or link whose name makes it a secret, unless git tracks it.
pub(super) struct Suspect {
    pub path: PathBuf,
    /// `None` if only its content could show that it is a private key.
    pub kind: Option<FileKind>,
    pub is_link: bool,
}

#[derive(Default)]
pub(super) struct Matches {
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    /// In the writable folders of `--only`, what its patterns leave out.
    pub unselected: Vec<PathBuf>,
    /// The last names of `hidden` and `protected`, also of those past the limit.
    pub names: HashSet<OsString>,
    pub is_past_limit: bool,
    pub suspects: Vec<Suspect>,
    /// The folders that hold a `.git`.
    pub checkouts: Vec<PathBuf>,
}

pub(super) struct Search<'a> {
    caller: &'a Caller,
    policy: &'a Policy,
    /// The policy's patterns, less those that an enclosing jail has expanded already.
    patterns: Patterns,
    writable: PathSet,
    finds_secrets: bool,
    /// Folders that are searched another way, or not at all.
    passed: Vec<&'a Path>,
    /// How many ignored files, and how many that are named like downloads, are to be opened.
    opened: usize,
    downloads: usize,
    pub found: Matches,
}

/// `list` is that of the workspace or its repository.
pub(super) fn search(
    caller: &Caller,
    policy: &Policy,
    list: Option<&FileList>,
    repository: Option<&Repository>,
    finds_secrets: bool,
) -> Result<Matches> {
    let mut patterns = policy.patterns.clone();
    if let Some(jail) = caller.parent.as_ref().filter(|jail| jail.policy.mode < Mode::Full) {
        // What the enclosing jail made since is no secret from its children.
        patterns.hide.retain(|list| !jail.policy.patterns.hide.contains(list));
        patterns.protect.retain(|list| !jail.policy.patterns.protect.contains(list));
    }
    if !finds_secrets && patterns.is_empty() {
        return Ok(Matches::default());
    }
    let borrowed = repository.map(Repository::borrowed_folders).unwrap_or_default();
    let mut search = Search::new(caller, policy, patterns, finds_secrets);
    search.passed.extend(borrowed.iter().map(PathBuf::as_path).chain(list.map(FileList::top)));

    let walk = Walk { caller, workspace: &policy.workspace };
    match list {
        Some(list) if search.patterns.is_empty() => {
            walk.list(list, list.notable_entries(), &mut search)
        }
        Some(list) => walk.list(list, list.entries(), &mut search),
        None => {}
    }
    for path in policy.readable().iter().filter(|path| !policy.hide.covers(path)) {
        if !search.passed.iter().any(|passed| path.starts_with(passed)) {
            let is_uninteresting = !finds_secrets;
            walk.folder(
                Pending { path: path.into(), is_uninteresting, ..Pending::default() },
                &mut search,
            );
        }
    }
    // A link such as `.aws` makes the folder that it leads to a secret one.
    let links = search.found.suspects.iter().filter(|it| it.is_link);
    let links = links.filter(|link| secrets::is_secret_folder(&link.path));
    let targets: PathSet = links.filter_map(|link| caller.resolve(&link.path).ok()).collect();
    for path in targets.iter().filter(|it| policy.can_read(it) && !policy.workspace.starts_with(it))
    {
        walk.folder(
            Pending { path: path.into(), is_secret: true, ..Pending::default() },
            &mut search,
        );
    }

    if search.found.hidden.len() + search.found.suspects.len() > MAX_HIDDEN {
        let entry = search.found.hidden.last().or(search.found.suspects.last().map(|it| &it.path));
        let entry = entry.map(|path| format!("{} …", path.display())).unwrap_or_default();
        let problem = Problem::TooMany(MAX_HIDDEN);
        return Err(BadEntry { flag: Field::Hide.to_string(), entry, problem }.into());
    }
    Ok(search.found)
}

/// Searches the folders that a jail gets for the programs in them. `policy` may read those.
pub(super) fn search_toolchains(caller: &Caller, policy: &Policy, tools: &Toolchains) -> Matches {
    let mut search = Search::new(caller, policy, Patterns::default(), true);
    search.passed.extend(tools.published.iter().map(PathBuf::as_path).chain([&*policy.workspace]));
    let walk = Walk { caller, workspace: &policy.workspace };
    for path in tools.unknown.iter().map(Path::to_owned) {
        walk.top_of_folder(Pending { path, ..Pending::default() }, TOOLCHAIN_ENTRIES, &mut search);
    }
    search.found
}

impl Visitor for Search<'_> {
    fn visit(&mut self, found: &Found) -> bool {
        let (path, is_folder) = (found.path, matches!(found.kind, Kind::Folder | Kind::Unlisted));
        let is_passed = || self.passed.iter().any(|it| it.as_os_str() == path.as_os_str());
        if is_folder && (is_passed() || self.policy.hide.covers(path)) {
            return false;
        }
        if !self.patterns.is_empty() && self.match_patterns(path, found.kind, is_folder) {
            return false;
        }
        if self.finds_secrets {
            self.note_secret(found, is_folder);
        }
        self.finds_secrets || self.needs(path) || self.may_be_read_only_inside(path)
    }

    fn needs(&self, folder: &Path) -> bool {
        let is_below_git = || folder.iter().any(|name| name == ".git");
        let names_git = |lines: &[String]| lines.iter().any(|line| line.contains(".git/"));
        let mut lists = self.patterns.hide.iter().filter(|list| list.reaches_into(folder));
        self.found.hidden.len() <= MAX_HIDDEN
            && lists.any(|list| !is_below_git() || names_git(&list.0))
    }

    fn cannot_list(&mut self, folder: &Path) {
        if !self.policy.workspace.starts_with(folder) {
            log::debug!("hiding `{}`, which cannot be searched for secrets", folder.display());
            self.found.hidden.push(folder.to_owned());
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        caller: &'a Caller,
        policy: &'a Policy,
        patterns: Patterns,
        finds_secrets: bool,
    ) -> Self {
        let (writable, passed) = (policy.writable(), vec![caller.host.store.root()]);
        let found = Matches::default();
        Self {
            caller,
            policy,
            patterns,
            writable,
            finds_secrets,
            passed,
            opened: 0,
            downloads: 0,
            found,
        }
    }

    fn may_be_read_only_inside(&self, folder: &Path) -> bool {
        self.patterns.protect.iter().any(|list| list.reaches_into(folder))
            || !self.patterns.only.is_empty()
    }

    /// Returns whether `path` is hidden.
    fn match_patterns(&mut self, path: &Path, kind: Kind, is_folder: bool) -> bool {
        let Self { patterns, found, caller, .. } = self;
        let [is_hidden, is_protected] = [&patterns.hide, &patterns.protect]
            .map(|lists| lists.iter().any(|list| list.verdict(path, is_folder) == Some(true)));
        let is_unselected = !patterns.only.is_empty()
            && self.writable.covers(path)
            && found.unselected.last().is_none_or(|last| !path.starts_with(last))
            && (path.ends_with(".git") || !patterns.selects(path, is_folder));
        if is_hidden || is_protected {
            found.names.extend(path.file_name().map(OsString::from));
            let target = (kind == Kind::Link).then(|| caller.resolve(path).ok()).flatten();
            let paths = target.into_iter().chain([path.to_owned()]);
            match is_hidden {
                true => found.hidden.extend(paths),
                false if found.protected.len() < MAX_READ_ONLY => found.protected.extend(paths),
                false => found.is_past_limit = true,
            }
        } else if is_unselected && kind != Kind::Link && !is_below_git_folder(path) {
            match found.unselected.len() < MAX_READ_ONLY || path.ends_with(".git") {
                true => found.unselected.push(path.to_owned()),
                false => found.is_past_limit = true,
            }
        }
        is_hidden
    }

    fn note_secret(&mut self, found: &Found, is_folder: bool) {
        let (path, is_link) = (found.path, found.kind == Kind::Link);
        if path.as_os_str().as_encoded_bytes().ends_with(b"/.git") {
            self.found.checkouts.extend(path.parent().map(Path::to_owned));
        }
        if is_folder {
            return;
        }
        let kind = match secrets::file_kind(path, found.in_secret_folder) {
            Some(FileKind::SecretIfIgnored) if !found.is_ignored => return,
            Some(kind) => Some(kind),
            None if is_link && secrets::is_secret_folder(path) => Some(FileKind::Secret),
            // A service account's key, say, has whatever name it was downloaded under.
            None if secrets::is_named_like_a_download(path) && self.downloads < MAX_OPENED => {
                self.downloads += 1;
                None
            }
            None if found.is_ignored
                && self.opened < MAX_OPENED
                && path.extension().is_none_or(|it| it == "json" || it == "txt" || it == "asc") =>
            {
                self.opened += 1;
                None
            }
            None => return,
        };
        self.found.suspects.push(Suspect { path: path.to_owned(), kind, is_link });
    }
}
