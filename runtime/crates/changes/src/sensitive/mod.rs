//! Marks the changes that the host would run unasked.
//!
//! Some paths are known by name, in `host_names`. `search` finds the others: what those link to or
//! run, and what the host's git loads.

mod commands;
mod git;
mod imports;
mod search;

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use subjail_base::paths::follow_links;
use subjail_base::secrets::is_package_folder;
use subjail_policy::PathSet;

use crate::entry::Entry;
use crate::host_names as names;
use crate::list::FileList;
use crate::node::Node;
use crate::repository::Repository;
use crate::run_layers::Context;
use crate::view::MergedFs;
use search::{Search, children};

/// What the host loads from the folders that a run could change.
#[derive(Default)]
pub struct Loaded {
    /// Each of those folders, and the folder below which names count for it.
    roots: Vec<(PathBuf, PathBuf)>,
    paths: PathSet,
    /// The folders in the user's `PATH`.
    search_path: PathSet,
    /// Every step on the way to one of `paths`.
    ways: HashSet<PathBuf>,
    /// A link such as `.config`, and the folder whose files it gives other names.
    aliases: Vec<(PathBuf, PathBuf)>,
    /// The attributes that make git run a program, such as `filter=crypt`.
    drivers: BTreeSet<String>,
}

impl Loaded {
    /// Searches from the user's settings, git's, and the files in the folders above `entries`.
    pub fn around(context: &Context, entries: &[Entry]) -> Self {
        Self::find(context, entries, Vec::new())
    }

    /// Also searches from the paths `listed`.
    fn find(context: &Context, entries: &[Entry], mut listed: Vec<PathBuf>) -> Self {
        let (mut found, mut repositories) = (Self::default(), Vec::new());
        for root in context.file_roots().map(|root| &root.path) {
            let above = |it: &Repository| Repository::discover(it.top.parent()?);
            let around: Vec<_> = std::iter::successors(Repository::discover(root), above).collect();
            // Without a repository, the folder's own name counts too, as for `--write .vscode`.
            let top = around.first().map(|it| &*it.top).or(root.parent()).unwrap_or(root);
            found.roots.push((root.clone(), top.to_owned()));
            repositories.extend(around);
        }
        let mut folders = HashSet::new();
        for entry in entries {
            let is_new =
                |it: &&Path| found.top_of(it).is_some() && folders.insert(it.to_path_buf());
            let above: Vec<_> = entry.path.ancestors().skip(1).take_while(is_new).collect();
            listed.extend(above.into_iter().flat_map(children).filter(|it| names::is_start(it)));
        }
        listed.sort_unstable();
        listed.dedup();
        let checkouts = listed.iter().filter(|it| it.ends_with(".git"));
        repositories.extend(checkouts.filter_map(|it| Repository::discover(it.parent()?)));
        repositories.sort_by(|one, other| one.top.cmp(&other.top));
        repositories.dedup_by(|one, other| one.top == other.top);

        let mut search = Search::new(found);
        listed.iter().for_each(|path| search.add_by_name(path, 0));
        search.add_repositories(&repositories);
        search.add_home(&context.policy.workspace);
        for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            let real = folder.is_absolute().then(|| search.resolve(&folder));
            search.found.search_path.extend(real.filter(|it| search.found.top_of(it).is_some()));
        }
        search.found
    }

    /// The folder below which the names in `path` count, if a run could change what is loaded there.
    fn top_of(&self, path: &Path) -> Option<&Path> {
        let around = self.roots.iter().map(|(_, top)| &**top).filter(|top| path.starts_with(top));
        around.max_by_key(|top| top.as_os_str().len())
    }

    fn holds_a_root(&self, folder: &Path) -> bool {
        self.roots.iter().any(|(root, _)| root.starts_with(folder))
    }

    /// Whether the host would run the change `entry`.
    pub fn runs(&self, entry: &Entry) -> bool {
        let path = &entry.path;
        let is_link = [&entry.before, &entry.after].iter().any(|it| matches!(it, Node::Link(_)));
        // Installed packages bring their authors' settings along, which nothing loads. Installing
        // them also fills an environment that is in the `PATH`.
        if entry.ignored && path.ancestors().any(is_package_folder) {
            return self.paths.covers(path) || path.iter().any(|name| name == ".git");
        }
        let is_program = !entry.ignored
            && entry.after.is_leaf()
            && self.search_path.iter().any(|folder| path.parent() == Some(folder));
        self.covers(path)
            || is_link && (self.ways.contains(path) || names::is_parent(path))
            || is_program && !matches!(entry.after, Node::File(mode, _) if mode & 0o111 == 0)
            || self.changes_what_runs(entry)
    }

    fn has_held_name(&self, path: &Path) -> bool {
        self.top_of(path).is_some_and(|top| names::use_of(path, top).is_some())
    }

    fn covers(&self, path: &Path) -> bool {
        let aliases = self.aliases.iter();
        let mut aliases =
            aliases.filter_map(|(link, to)| Some(link.join(path.strip_prefix(to).ok()?)));
        self.paths.covers(path)
            || self.has_held_name(path)
            || aliases.any(|alias| self.has_held_name(&alias))
    }

    /// For the files of which only a part makes the host run something.
    fn changes_what_runs(&self, entry: &Entry) -> bool {
        let is = |name| entry.path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name));
        let is_package = is("package.json") && entry.after.is_leaf();
        if !is_package && (!is(".gitattributes") || self.drivers.is_empty()) {
            return false;
        }
        let bytes = |node: &Node| match node {
            Node::File(_, content) => Some(content.bytes().ok()??.into_owned()),
            Node::Link(_) => None,
            _ => Some(Vec::new()),
        };
        let Some((before, after)) = bytes(&entry.before).zip(bytes(&entry.after)) else {
            return true;
        };
        match is_package {
            true => git::hook_settings(&before) != git::hook_settings(&after),
            false => git::selects_driver(&before, &after, &self.drivers),
        }
    }
}

/// Marks a run's `entries`. `after` is the disk as the run left it.
pub(super) fn mark(entries: &mut [Entry], context: &Context, after: &MergedFs) -> io::Result<()> {
    let mut listed = Vec::new();
    for root in context.file_roots().filter(|root| !root.is_private && root.path.is_dir()) {
        let walk = || FileList::of_host(&root.path, &context.store);
        let of_start = context.staging.files.clone().filter(|list| list.has_folder(&root.path));
        let list = of_start.map_or_else(walk, Ok)?;
        let notable = list.notable_entries().filter(|it| !it.is_git || it.name == ".git");
        listed.extend(
            notable
                .map(|it| list.path_of(&it))
                .filter(|path| path.starts_with(&root.path) && names::is_start(path)),
        );
    }
    let (loaded, policy) = (Loaded::find(context, entries, listed), &context.policy);
    let inside: PathSet = policy.write.iter().chain([&*policy.workspace]).collect();
    for entry in entries {
        let leads_astray = || {
            resolve(after, &entry.path)
                .is_none_or(|it| !inside.covers(&it) || loaded.has_held_name(&it))
        };
        entry.sensitive = loaded.runs(entry)
            || configures_bare_repository(after, &entry.path)?
            || matches!(entry.after, Node::Link(_)) && leads_astray();
    }
    Ok(())
}

/// Git takes any folder with `HEAD` and `refs` for a repository, and obeys its `config` and hooks.
fn configures_bare_repository(after: &MergedFs, path: &Path) -> io::Result<bool> {
    let parts = ["config", "config.worktree", "HEAD", "commondir", "refs", "objects", "hooks"];
    let part = path.parent().filter(|it| it.ends_with("hooks")).unwrap_or(path);
    let has = |name| after.node(&part.with_file_name(name)).map(|node| node.exists());
    let is_part = parts.iter().any(|name| part.ends_with(name));
    Ok(is_part && has("HEAD")? && (has("refs")? || has("commondir")?))
}

/// Where `path` leads, through every link. `None` if it passes through a folder that is not known.
fn resolve(disk: &MergedFs, path: &Path) -> Option<PathBuf> {
    let mut is_known = true;
    let end = follow_links(path, |step| {
        is_known &= disk.view(step).is_some() || disk.0.iter().any(|it| it.path.starts_with(step));
        let is_nameable = step.file_name().is_none_or(|name| name.len() <= 255);
        match is_nameable.then(|| disk.node(step))? {
            Ok(Node::Link(target)) => Some(target.into()),
            found => {
                is_known &= found.is_ok();
                None
            }
        }
    });
    is_known.then(|| end.unwrap_or_else(|| path.to_owned()))
}
