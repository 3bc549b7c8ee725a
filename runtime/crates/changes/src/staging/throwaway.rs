//! The folders that take writes although the policy does not stage them: ignored ones, git's
//! temporary ones, and under `--scratch` the whole project. What is written there is thrown away.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use subjail_policy::{PathSet, Policy};

use super::Staging;
use crate::ignore::Rules;
use crate::list::walk::{ALWAYS_COPIED, PLACEHOLDERS};
use crate::list::{FileList, Kind, Listed};
use crate::root::Purpose;

/// Each folder costs a mount. Those in the workspace come first, and then the shallowest.
const MAX_FOLDERS: usize = 256;
/// Commands that only read, such as `git status` with LFS and `git merge-tree`, write in these.
const IN_GIT_FOLDER: [&str; 2] = ["objects", "lfs"];

/// Gives the names of the folders that a build would make at the top of a project.
type Outputs<'a> = &'a dyn Fn(&Path) -> Vec<String>;

impl Staging {
    /// Fills in each root's `throwaway`, outside the folders that are `writable` anyway. A read-only
    /// root gets a scratch in the folder `run` if a build may fill it.
    pub fn allow_throwaway_writes(
        &mut self,
        run: &Path,
        policy: &Policy,
        writable: &PathSet,
        files: Option<&FileList>,
        outputs: Outputs,
    ) -> io::Result<()> {
        let repository = self.repository.as_ref();
        let top = repository.map_or(&policy.workspace, |repository| &repository.top);
        let git = repository.map(|repository| &repository.common_dir);
        let project: PathSet = git.into_iter().chain([top]).collect();
        if project.first_outside(writable).is_none() {
            return Ok(());
        }
        let mut folders = PathSet::default();
        let ignored = self.ignored_folders(files);
        let mut missing = Vec::new();
        if policy.scratch {
            folders = project;
        } else {
            let mut projects = vec![&*policy.workspace, top];
            projects.dedup();
            for project in projects.into_iter().filter(|project| !writable.covers(project)) {
                missing.extend(self.missing_outputs(project, outputs)?);
            }
            let mut nearest = Vec::from_iter(ignored.iter().filter(|it| project.covers(it)));
            nearest.sort_by_key(|it| (!it.starts_with(&policy.workspace), it.iter().count()));
            folders.extend(nearest.into_iter().take(MAX_FOLDERS).map(Path::to_owned));
            folders.extend(missing.iter().cloned());
        }
        let for_builds = folders.clone();
        folders.extend(git.into_iter().flat_map(|git| IN_GIT_FOLDER.map(|name| git.join(name))));
        let is_closed = |folder: &&Path| {
            !writable.covers(folder)
                && writable.beneath(folder).next().is_none()
                && !policy.hides(folder, true)
                && !policy.protects(folder, true)
        };
        let folders: PathSet = folders.iter().filter(is_closed).collect();

        let paths = Vec::from_iter(self.roots.iter().map(|root| root.path.clone()));
        for (index, root) in self.roots.iter_mut().enumerate() {
            let whole = PathSet::from_iter([&root.path]);
            let inner = PathSet::from_iter(&paths[index + 1..]);
            let own = folders.intersection(&whole);
            root.throwaway = own.iter().filter(|folder| !inner.covers(folder)).collect();
            root.ignored = ignored.intersection(&whole);
            // An overlay cannot lie above its own scratch.
            let may_have_scratch = root.scratch.is_none() && !run.starts_with(&root.path);
            if may_have_scratch && !root.throwaway.intersection(&for_builds).is_empty() {
                let made = root.make_scratch(run, index);
                made.unwrap_or_else(|cause| {
                    log::debug!("throwaway writes stay in memory: {cause}")
                });
            }
            let Some((upper, _)) = root.scratch.as_ref().filter(|_| root.purpose == Purpose::Read)
            else {
                continue;
            };
            for output in missing.iter().filter(|output| root.throwaway.covers(output)) {
                std::fs::create_dir_all(
                    upper.join(output.strip_prefix(&root.path).unwrap_or(output)),
                )?;
            }
        }
        Ok(())
    }

    /// Those of the host, of the enclosing jail and of the `--from` runs. Some may be files, or gone.
    fn ignored_folders(&self, files: Option<&FileList>) -> PathSet {
        let mut ignored = files.map(in_list).unwrap_or_default();
        for root in &self.roots {
            ignored.extend(root.ignored.iter());
            ignored.extend(root.uncopied.iter().flatten().map(|(path, _)| path.as_path()));
        }
        // A project has hundreds of Python's caches, and Python does without them.
        ignored.iter().filter(|folder| !folder.ends_with(ALWAYS_COPIED)).collect()
    }

    /// The ignored folders that a first build would make, but could not in a read-only one.
    fn missing_outputs(&self, project: &Path, outputs: Outputs) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::from_iter(outputs(project).iter().map(|name| project.join(name)));
        if !paths.is_empty() {
            let disk = self.open_lower()?;
            paths.retain(|path| disk.node(path).is_ok_and(|node| !node.exists()));
            if !paths.is_empty() {
                let rules = Rules::starting_at(&disk, project, self.repository.as_ref())?;
                // A tool's hidden cache comes with a `.gitignore` of its own.
                let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
                paths.retain(|path| {
                    rules.matches(path, true) || path.file_name().is_some_and(is_hidden)
                });
            }
        }
        Ok(paths)
    }
}

/// The ignored folders, and those such as `log/` of which git has no more than a placeholder.
fn in_list(files: &FileList) -> PathSet {
    let mut ignored = PathSet::default();
    let mut entries = files.entries_near_ignored().filter(|entry| !entry.is_git).peekable();
    let (mut has_placeholder, mut has_other) = (false, false);
    while let Some(entry) = entries.next() {
        let Listed { folder, name, kind, is_ignored, .. } = entry;
        let is_placeholder = PLACEHOLDERS.iter().any(|placeholder| name == *placeholder);
        has_placeholder |= is_placeholder;
        has_other |= !is_placeholder && !is_ignored;
        if is_ignored && matches!(kind, Kind::Folder | Kind::Unlisted) {
            ignored.insert(files.path_of(&entry));
        }
        if entries.peek().is_none_or(|next| next.folder.as_os_str() != folder.as_os_str()) {
            if has_placeholder && !has_other && !folder.as_os_str().is_empty() {
                ignored.insert(files.top().join(folder));
            }
            (has_placeholder, has_other) = (false, false);
        }
    }
    ignored
}
