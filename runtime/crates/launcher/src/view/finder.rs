//! The state of a search for toolchains, and the rules that every find must pass.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use subjail_base::name_table::fits;
use subjail_base::{paths, text};
use subjail_changes::repository::Repository;
use subjail_policy::{Mode, PathSet, Policy};

use super::ecosystems::Ecosystems;
use super::system;
use super::toolchains::Toolchains;
use crate::host::Host;
use crate::probe::Probe;
use crate::{Request, credentials};

/// The folders that all tools share, each with its default in the home.
const SHARED_HOMES: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// Folders of the home that hold all sorts of things. `user-dirs.dirs` has their translations.
const PERSONAL_FOLDERS: [&str; 7] =
    ["Desktop", "Documents", "Downloads", "Dropbox", "Nextcloud", "OneDrive", "tmp"];

/// What the search starts from.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub host: &'a Host,
    pub request: &'a Request,
    pub policy: &'a Policy,
    pub repository: Option<&'a Repository>,
    /// The granted folders as the caller wrote them, since the symlinks on the way must work too.
    pub spellings: &'a [PathBuf],
    /// The user's credential files, which no toolchain brings with it.
    pub credentials: &'a PathSet,
    pub ecosystems: &'a Ecosystems,
}

/// Who chose a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The user, in a variable or a file of their own.
    User,
    /// A checkout or a child may have. Such a path shows only a recognised toolchain.
    Anyone,
}

/// Where a path leads, and the symlinks on the way.
pub(super) struct Route {
    pub real: PathBuf,
    links: Vec<(PathBuf, OsString)>,
}

/// Gathers [`Toolchains`].
pub(super) struct Finder<'a> {
    pub search: Search<'a>,
    /// The workspace and the like.
    pub granted: PathSet,
    /// Where a confined caller can write.
    callers: PathSet,
    off_limits: PathSet,
    /// Folders that hold more than a toolchain.
    too_wide: BTreeSet<OsString>,
    /// Those of them, such as `~/Dropbox`, that may still have a `bin` and a `lib`.
    pub personal: Vec<PathBuf>,
    /// Folders in which tools keep their state, and so perhaps a login.
    pub tool_homes: BTreeSet<PathBuf>,
    pub probe: Probe,
    /// Files that hold secrets, and what a jail that sees their folder gets in their place, if anything.
    pub guarded: Vec<(PathBuf, Option<Vec<u8>>)>,
    /// The programs and installations that were looked at.
    pub seen: BTreeSet<PathBuf>,
    /// Where the programs and the folders on `PATH` really are.
    pub programs: Vec<PathBuf>,
    pub found: Toolchains,
}

impl<'a> Finder<'a> {
    pub fn new(search: Search<'a>) -> Self {
        let Search { host, request, .. } = search;
        let confined = request.ceilings.iter().filter(|(_, ceiling)| ceiling.mode < Mode::Full);
        let mut callers = PathSet::default();
        confined.for_each(|(_, ceiling)| callers.extend(ceiling.writable().iter()));
        let kernels = ["/proc", "/sys", "/dev"].map(Path::new);
        let mut finder = Self {
            search,
            granted: search.policy.readable(),
            callers,
            off_limits: kernels.into_iter().chain([host.store.root()]).collect(),
            too_wide: BTreeSet::new(),
            personal: Vec::new(),
            tool_homes: BTreeSet::new(),
            probe: Probe::default(),
            guarded: Vec::new(),
            seen: BTreeSet::new(),
            programs: Vec::new(),
            found: Toolchains { ecosystems: search.ecosystems.clone(), ..Toolchains::default() },
        };
        let defaults = SHARED_HOMES.map(|(_, folder)| host.home.join(folder));
        let systems = ["/tmp", "/var/tmp", "/run", "/usr/local", system::OPT, "/etc"];
        finder.mark_too_wide(defaults.into_iter().chain(systems.map(PathBuf::from)));

        finder.probe.trust(&host.home);
        finder.probe.expect_many_names_in([host.home.clone(), host.home.join(".local")]);
        finder.found.private.insert(host.home.clone());
        let named_home = finder.variable("HOME").filter(|home| *home != host.home);
        for spelling in search.spellings.iter().chain(&named_home) {
            finder.follow(spelling);
        }
        let shared: Vec<_> =
            SHARED_HOMES.iter().filter_map(|(name, _)| finder.variable(name)).collect();
        shared.iter().for_each(|folder| finder.make_private(folder));
        finder.mark_too_wide(shared.iter().cloned());
        finder.probe.expect_many_names_in(shared);
        let translated = finder.spelt("$XDG_CONFIG_HOME/user-dirs.dirs");
        let translated =
            translated.and_then(|file| finder.read_settings(&file)).unwrap_or_default();
        let translated =
            translated.lines().filter_map(|line| finder.spelt(line.split('"').nth(1)?));
        let personal = PERSONAL_FOLDERS.iter().map(|name| host.home.join(name)).chain(translated);
        let routes = personal.filter_map(|folder| finder.route_for(&folder, Origin::Anyone));
        finder.personal = routes.map(|route| route.real).collect();
        finder.mark_too_wide(finder.personal.clone().into_iter());
        finder
    }

    fn mark_too_wide(&mut self, folders: impl Iterator<Item = PathBuf>) {
        folders.for_each(|folder| self.too_wide.extend(folder.ancestors().map(OsString::from)));
    }

    /// The absolute path in one of the caller's variables, or the default of a shared home.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        let value = self.search.request.variable(name).map(Path::new);
        value.filter(|path| path.is_absolute()).map(Path::to_owned).or_else(|| {
            let (_, folder) = SHARED_HOMES.iter().find(|(shared, _)| *shared == name)?;
            Some(self.search.host.home.join(folder))
        })
    }

    /// The absolute path that `text` spells from `/`, `~` or a variable, as a settings file might.
    pub fn spelt(&self, text: &str) -> Option<PathBuf> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let start = match first.trim_matches(['$', '{', '}']) {
            "" if text.starts_with('/') => "/".into(),
            "~" => self.search.host.home.clone(),
            _ if !first.starts_with('$') => return None,
            "HOME" | "user.home" | "env.HOME" => self.search.host.home.clone(),
            name => self.variable(name)?,
        };
        Some(if rest.is_empty() { start } else { start.join(rest) })
    }

    /// What exists of `pattern`, which starts at `folder` and may have a `*` in each name.
    pub fn glob(&self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        let Some(star) = pattern.find('*') else {
            let path = if pattern.is_empty() { folder.to_owned() } else { folder.join(pattern) };
            return Vec::from_iter(self.probe.exists(&path).then_some(path));
        };
        let (above, wild) = pattern.split_at(pattern[..star].rfind('/').map_or(0, |at| at + 1));
        let (wild, rest) = wild.split_once('/').unwrap_or((wild, ""));
        let matches = |above: PathBuf| {
            let names = self.probe.names(&above, |name, _| fits(wild, name));
            names.into_iter().flat_map(move |name| self.glob(&above.join(name), rest))
        };
        self.glob(folder, above.trim_end_matches('/')).into_iter().flat_map(matches).collect()
    }

    /// Gives the jail an empty folder at `path`, whether the host has one or not.
    pub fn make_private(&mut self, path: &Path) {
        let real = self.follow(path).or_else(|| (!system::covers(path)).then(|| path.to_owned()));
        let real = real.filter(|real| self.is_fit(real));
        self.found.private.extend(real);
    }

    /// The text of a regular file. Root gets no more of the system's files than others do.
    pub fn read_settings(&mut self, file: &Path) -> Option<String> {
        self.probe.target_kind(file).filter(|kind| kind.is_file())?;
        let is_personal = !system::covers(file) || file.starts_with(&self.search.host.home);
        let cause = match read_text(file, is_personal) {
            Ok(text) => return Some(text),
            Err(cause) => cause,
        };
        log::debug!("the jail lacks `{}`: {cause}", file.display());
        if cause.kind() != io::ErrorKind::PermissionDenied {
            // Nobody has looked for secrets in it.
            self.guard(file, None);
        }
        None
    }

    /// If the jail sees the file that `file` leads to, it gets `content` there, or no file at all.
    pub fn guard(&mut self, file: &Path, content: Option<Vec<u8>>) {
        let real = self.route_for(file, Origin::Anyone).map(|route| route.real);
        self.guarded.extend(real.map(|real| (real, content)));
    }

    /// The copy takes the file's own place, even if that is a symlink on the host.
    pub fn put_settings(&mut self, file: &Path, content: Vec<u8>) {
        let place = self.place_of(file);
        self.found.settings.extend(place.map(|place| (place, content)));
    }

    /// `file` with the symlinks resolved in as many of its folders as exist.
    pub fn place_of(&mut self, file: &Path) -> Option<PathBuf> {
        let mut folders = file.ancestors().skip(1);
        folders.find_map(|above| Some(self.follow(above)?.join(file.strip_prefix(above).ok()?)))
    }

    /// Shows a file or a folder, unless the jail has it anyway.
    pub fn show(&mut self, path: &Path) {
        let real = self.follow(path).filter(|real| !self.is_visible(real) && self.is_fit(real));
        let Some(real) = real else { return };
        let is_folder = self.probe.is_folder(&real);
        // A listing has the kind of a mount point, and a socket may be mounted on a file.
        if !is_folder && !real.is_file() {
            return;
        }
        if real.starts_with(system::OPT) && !self.found.private.covers(&real) {
            self.found.in_opt.insert(real);
        } else if is_folder {
            self.found.folders.insert(real);
        } else {
            self.found.files.insert(real);
        }
    }

    /// As `show`, for a folder whose content nothing vouches for.
    pub fn show_unknown(&mut self, path: &Path) {
        let real = self.follow(path).filter(|real| !self.is_visible(real));
        self.show(path);
        let shown = real.filter(|real| self.is_visible(real) && self.probe.is_folder(real));
        self.found.unknown.extend(shown);
    }

    /// A cache must be writable, so it is shown anew even inside a system folder.
    pub fn show_cache(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path).filter(|real| {
            self.is_fit(real) && !system::is_package_store(real) && self.probe.is_folder(real)
        })?;
        self.found.folders.insert(real.clone());
        Some(real)
    }

    /// Whether the jail has `real`, by what was found so far.
    pub fn is_visible(&self, real: &Path) -> bool {
        self.found.shows(real) || self.granted.covers(real)
    }

    /// Whether `real` is narrow enough to be a toolchain, whatever a variable or a link claims.
    pub fn is_fit(&self, real: &Path) -> bool {
        !self.granted.covers(real)
            && !self.off_limits.covers(real)
            && !self.too_wide.contains(real.as_os_str())
            && self.search.credentials.beneath(real).next() != Some(real)
    }

    /// Who may have written what is at `real`.
    pub fn origin_of(&self, real: &Path) -> Origin {
        let is_open = self.granted.covers(real) || self.callers.covers(real);
        if is_open { Origin::Anyone } else { Origin::User }
    }

    /// Whether the caller's ceilings, if it has any, let it read where `path` leads.
    pub fn caller_may_read(&self, path: &Path) -> bool {
        let can_read = |ceiling: &Policy| path.canonicalize().is_ok_and(|it| ceiling.can_read(&it));
        self.search.request.every_ceiling(can_read)
    }

    /// Resolves a path that the user chose, and gives the jail each symlink on the way.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        self.route_for(path, Origin::User).map(|route| self.keep(route))
    }

    /// Gives the jail the symlinks of `route`.
    pub fn keep(&mut self, route: Route) -> PathBuf {
        self.found.links.extend(route.links);
        route.real
    }

    /// Resolves an absolute path. The user's word reaches only as far as a granted folder, where a
    /// symlink may be anyone's, so their route ends there with the rest of the path as it is.
    pub fn route_for(&self, path: &Path, origin: Origin) -> Option<Route> {
        let home = &self.search.host.home;
        let (start, rest) = match path.strip_prefix(home) {
            Ok(rest) => (home.clone(), rest),
            Err(_) => (PathBuf::from("/"), path),
        };
        let (mut links, is_users) = (Vec::new(), origin == Origin::User);
        let walked = paths::walk(start, rest, |paths::Step { reached, rest, .. }| {
            if is_users && self.granted.covers(reached) {
                return Break(Some(reached.join(rest)));
            }
            let Some(kind) = self.probe.kind(reached) else { return Break(None) };
            if kind != FileType::Symlink {
                return Continue(None);
            }
            if is_users && self.callers.covers(reached) && !self.caller_may_read(path) {
                return Break(None);
            }
            let Ok(target) = reached.read_link() else { return Break(None) };
            links.push((reached.to_owned(), target.clone().into()));
            Continue(Some(target))
        });
        let real = match walked? {
            Break(end) => end?,
            Continue(real) => real,
        };
        Some(Route { real, links })
    }

    /// The toolchains, with the credentials in them marked to be left out.
    pub fn finish(mut self) -> Toolchains {
        for (file, content) in std::mem::take(&mut self.guarded) {
            match content {
                _ if !self.found.shows(&file) || self.granted.covers(&file) => {}
                Some(content) => drop(self.found.settings.entry(file).or_insert(content)),
                None => self.found.secrets.push(file),
            }
        }
        let Toolchains { folders, in_opt, files, secrets, settings, .. } = &mut self.found;
        *in_opt = in_opt.iter().filter(|path| !folders.covers(path)).collect();
        let shown: PathSet = folders.iter().chain(in_opt.iter()).collect();
        *files = files.iter().filter(|file| !shown.covers(file)).collect();
        secrets.extend(shown.iter().flat_map(|folder| credentials::find_in(&self.probe, folder)));
        let known = self.search.credentials.iter().chain([self.search.host.store.root()]);
        secrets.extend(known.filter(|secret| shown.covers(secret)).map(Path::to_owned));
        secrets.retain(|secret| !settings.contains_key(secret));
        self.found
    }
}

/// Settings in a legacy encoding are read too, since they must be searched for secrets.
fn read_text(file: &Path, is_personal: bool) -> io::Result<String> {
    let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(file)?;
    let status = file.metadata()?;
    if !status.is_file() || !is_personal && status.uid() == 0 && status.mode() & 0o004 == 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    if status.len() > text::MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(status.len() as usize);
    file.take(status.len()).read_to_end(&mut bytes)?;
    Ok(text::read(&*bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned()))
}
