//! Follows links and commands from the files that the host loads, to all else that it then runs.
//!
//! It reads the host's own files and never a run's. What a run wrote starts to count when it is
//! applied, and that change is held back itself.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use subjail_base::paths::{config_home, expand_home, follow_links, home};
use subjail_base::text;

use super::Loaded;
use super::commands::{Language, Named, named_in};
use super::imports::modules_in;
use crate::host_names::{self as names, Use};

/// How deep a loaded folder is searched for links and scripts. One in the home is searched less.
const FOLDER_DEPTH: usize = 4;
/// A chain of scripts is followed this far.
const SCRIPT_DEPTH: usize = 8;
/// A larger file is a program or data, and no hand-written script.
const MAX_SCRIPT_BYTES: u64 = 512 << 10;

pub(super) struct Search {
    pub found: Loaded,
    pub home: PathBuf,
    /// The files that were read, each with the folder that it was run from.
    seen: HashSet<(PathBuf, PathBuf)>,
}

impl Search {
    pub fn new(found: Loaded) -> Self {
        Self { found, home: home().unwrap_or_default(), seen: HashSet::new() }
    }

    /// Where `path` leads on the host. A link anywhere on the way would change that.
    pub fn resolve(&mut self, path: &Path) -> PathBuf {
        let end = follow_links(path, |step| {
            if self.found.top_of(step).is_some() {
                self.found.ways.insert(step.to_owned());
            }
            step.read_link().ok()
        });
        end.unwrap_or_else(|| path.to_owned())
    }

    /// Holds back the file or folder at `path`. It is never one that holds a whole root, unless
    /// `may_hold_root`.
    pub fn hold(&mut self, path: &Path, may_hold_root: bool) -> PathBuf {
        let real = self.resolve(path);
        if may_hold_root || !self.found.holds_a_root(&real) {
            self.found.paths.insert(real.clone());
        }
        real
    }

    /// Looks at `path`, which lies in a root, if its name gives it a use.
    pub fn add_by_name(&mut self, path: &Path, depth: usize) {
        let Some(top) = self.found.top_of(path).filter(|_| !path.ends_with(".git")) else { return };
        let (used, project) = (names::use_of(path, top), project_of(path, top));
        if used.is_none() && !names::is_parent(path) {
            return;
        }
        let real = if used.is_some() { self.hold(path, true) } else { self.resolve(path) };
        if used.is_none() && real != path {
            self.found.aliases.push((path.to_owned(), real.clone()));
        }
        // An editor runs its tasks when asked, unless one says otherwise.
        let is_opening_task = || {
            (path.ends_with("tasks.json") || path.extension() == Some("code-workspace".as_ref()))
                && read(&real).is_some_and(|text| text.contains("folderOpen"))
        };
        if used == Some(Use::StartsPrograms) || is_opening_task() {
            self.add_content(path, &real, &project, 0);
        }
        // An agent's folder may hold whole checkouts.
        if depth < FOLDER_DEPTH && !real.join(".git").exists() {
            children(path).iter().for_each(|child| self.add_by_name(child, depth + 1));
        }
    }

    /// The settings of the user's shells, editors and agents, which may link into a root.
    pub fn add_home(&mut self, workspace: &Path) {
        let (home, config) = (self.home.clone(), config_home(&self.home));
        for (folder, heading) in [(&home, "in home"), (&config, "in config home")] {
            let (folder, present) = (self.resolve(folder), children(folder));
            let is_staged = self.found.top_of(&folder).is_some();
            for name in names::listed(heading) {
                let first = name.split('/').next().unwrap_or_default();
                if is_staged || present.iter().any(|path| path.ends_with(first)) {
                    self.add_in_home(&folder.join(name), workspace, 0);
                }
            }
        }
    }

    fn add_in_home(&mut self, path: &Path, workspace: &Path, depth: usize) {
        let real = self.hold(path, true);
        if names::use_of(path, &self.home) == Some(Use::StartsPrograms) {
            // An agent runs its hooks in the project, and a shell starts in the home.
            let is_agents = path.extension().is_some_and(|it| it == "json" || it == "toml");
            let start = if is_agents { workspace.to_owned() } else { self.home.clone() };
            self.add_content(path, &real, &start, 0);
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            if depth < 2 && (kind.is_symlink() || kind.is_dir() && depth == 0) {
                self.add_in_home(&entry.path(), workspace, depth + 1);
            }
        }
    }

    /// Holds back each program in `folder`, and what those run from the folder `start`.
    pub fn add_programs_in(&mut self, folder: &Path, start: &Path, depth: usize) {
        self.hold(folder, false);
        for path in children(folder) {
            if path.is_dir() && depth < 2 {
                self.add_programs_in(&path, start, depth + 1);
            } else if path.extension().is_none_or(|it| it != "sample") {
                self.add_program(&path, start);
            }
        }
    }

    pub fn add_program(&mut self, path: &Path, start: &Path) {
        let real = self.hold(path, false);
        self.add_content(path, &real, start, 0);
    }

    /// Holds back what the shell command `text` runs from the folder `start`.
    pub fn add_command(&mut self, text: &str, start: &Path) {
        // Git takes some commands as the path of a program, spaces and all.
        let whole = Named::Mention(text.into());
        let named = named_in(text, Language::Shell).into_iter().chain([whole]).collect();
        self.add_named(named, vec![start.to_owned()], 0);
    }

    /// `path` is the name under which the host finds the file `real`.
    fn add_content(&mut self, path: &Path, real: &Path, start: &Path, depth: usize) {
        let is_new = depth < SCRIPT_DEPTH && self.seen.insert((real.to_owned(), start.to_owned()));
        let Some(text) = is_new.then(|| read(real)).flatten() else { return };
        let language = language_of(path, &text);
        let mut starts = vec![start.to_owned()];
        if language == Language::Shell {
            starts.extend([path, real].iter().filter_map(|it| it.parent()).map(Path::to_owned));
        }
        starts.dedup();
        self.add_named(named_in(&text, language), starts, depth + 1);
        let Some(folder) = real.parent().filter(|_| language == Language::Script) else { return };
        for module in
            modules_in(&text).iter().map(|file| folder.join(file)).filter(|it| !it.is_dir())
        {
            let real = self.hold(&module, false);
            if self.found.top_of(&real).is_some() {
                self.add_content(&module, &real, start, depth + 1);
            }
        }
    }

    /// The first of `starts` is the folder that the commands run in.
    fn add_named(&mut self, named: Vec<Named>, mut starts: Vec<PathBuf>, depth: usize) {
        for item in named {
            let (Named::Program(word)
            | Named::Mention(word)
            | Named::Folder(word)
            | Named::Start(word)) = &item;
            let spelt = expand_home(word.as_ref(), &self.home);
            let mut paths: Vec<_> = starts.iter().map(|start| start.join(&spelt)).collect();
            paths.dedup();
            match item {
                Named::Start(_) => {
                    starts.extend(paths.into_iter().take(1).filter(|it| it.is_dir()))
                }
                Named::Folder(_) => paths.iter().for_each(|path| drop(self.hold(path, false))),
                Named::Program(_) | Named::Mention(_) => {
                    let is_program = matches!(item, Named::Program(_));
                    // A program that is missing would run as soon as a change adds it.
                    let may_come = is_program && word.contains(['/', '.']) && !word.contains(' ');
                    for path in paths {
                        let counts = fs::metadata(&path).map_or(may_come, |status| {
                            status.is_file()
                                && (is_program || status.permissions().mode() & 0o111 != 0)
                        });
                        let Some(real) = counts.then(|| self.hold(&path, false)) else { continue };
                        if self.found.top_of(&real).is_some() {
                            self.add_content(&path, &real, &starts[0], depth);
                        }
                    }
                }
            }
        }
    }
}

fn language_of(path: &Path, text: &str) -> Language {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let is_shell = |line: &str| line.split([' ', '/']).any(|word| word.trim().ends_with("sh"));
    match (interpreter, path.extension().map(|it| it.to_string_lossy()).as_deref()) {
        (Some(line), _) if is_shell(line) => Language::Shell,
        (Some(_), _) | (_, Some("py" | "js" | "cjs" | "mjs" | "ts" | "rb")) => Language::Script,
        (None, None | Some("local" | "private")) => Language::Shell,
        (None, Some(ending)) if ending.ends_with("sh") => Language::Shell,
        _ => Language::Settings,
    }
}

/// The folder that the settings at `path` are for: the one that holds their outermost dot folder.
fn project_of(path: &Path, top: &Path) -> PathBuf {
    let folders = path.ancestors().take_while(|it| it.starts_with(top) && *it != top);
    let is_dotted = |it: &&Path| it.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
    folders.filter(is_dotted).last().unwrap_or(path).parent().unwrap_or(top).to_owned()
}

pub(super) fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn read(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|it| it.is_file() && it.len() <= MAX_SCRIPT_BYTES)?;
    let bytes = crate::repository::read(path);
    let text = text::read(&*bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    (!text.contains('\0')).then_some(text)
}
