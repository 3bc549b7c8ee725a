//! What a jail sees of the user's files besides the granted folders: toolchains, caches and
//! settings. Only the user's own launch decides this; nested jails get the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;
use subjail_base::text;
use subjail_policy::{Mode, PathSet};

use super::known_homes::{CERTIFICATE_VARIABLES, INSTALL_VARIABLES, KNOWN_HOMES};
use super::{git_identity, programs, system};
use crate::host::Host;
use crate::probe::Probe;
use crate::{Request, credentials};

/// As in the kernel.
const MAX_LINKS: usize = 40;

#[derive(Default)]
pub struct Toolchains {
    /// Empty, writable folders of the jail's own.
    pub private: PathSet,
    /// Folders that show through, with writes thrown away.
    pub folders: PathSet,
    /// Single files, read-only.
    pub files: PathSet,
    /// Symlinks on the way to all these, and their targets.
    pub links: BTreeMap<PathBuf, OsString>,
    pub settings: BTreeMap<PathBuf, Vec<u8>>,
    /// Credentials inside `folders`.
    pub secrets: Vec<PathBuf>,
}

/// Gathers [`Toolchains`].
pub(super) struct Finder<'a> {
    pub host: &'a Host,
    pub request: &'a Request,
    /// The workspace and the like. A symlink in them may be anyone's, so none is followed.
    granted: &'a PathSet,
    /// Where a confined caller can write. A symlink there counts only if it leads to what that
    /// caller may read.
    callers: PathSet,
    off_limits: PathSet,
    /// Folders that hold more than a toolchain.
    too_wide: BTreeSet<OsString>,
    /// Paths that are known to be no symlinks.
    plain: BTreeSet<OsString>,
    found: Toolchains,
}

/// What the search for toolchains starts from.
pub struct Search<'a> {
    pub host: &'a Host,
    pub request: &'a Request,
    /// The folders that the policy names.
    pub granted: &'a PathSet,
    /// Those folders as the caller wrote them, since the symlinks on the way must work too.
    pub spellings: &'a [PathBuf],
    /// The user's credential files, which no toolchain brings with it.
    pub credentials: &'a PathSet,
}

impl Toolchains {
    /// Whether a jail with these toolchains sees the host's `path` with no grant.
    pub fn shows(&self, path: &Path) -> bool {
        self.is_system(path) || self.folders.covers(path) || self.files.covers(path)
    }

    /// Whether `path` is in a system folder, and not in a private one such as a home under `/usr`.
    pub fn is_system(&self, path: &Path) -> bool {
        system::covers(path) && !self.private.covers(path)
    }

    pub fn find(Search { host, request, granted, spellings, credentials }: Search) -> Self {
        let confined = request.ceilings.iter().filter(|(_, ceiling)| ceiling.mode < Mode::Full);
        let mut callers = PathSet::default();
        confined.for_each(|(_, ceiling)| callers.extend(ceiling.writable().iter()));
        let off_limits = [host.store.root(), "/proc".as_ref(), "/sys".as_ref(), "/dev".as_ref()]
            .into_iter()
            .collect();
        let shared = ["/tmp", "/var/tmp", "/run", "/usr/local", "/opt", "/etc"].map(PathBuf::from);
        let personal = [".config", ".cache", ".local/share"].map(|folder| host.home.join(folder));
        let too_wide = shared
            .iter()
            .chain(&personal)
            .flat_map(|folder| folder.ancestors())
            .map(OsString::from)
            .collect();
        let mut finder = Finder {
            host,
            request,
            granted,
            callers,
            off_limits,
            too_wide,
            plain: BTreeSet::from(["/".into()]),
            found: Self::default(),
        };
        finder.found.private.insert(host.home.clone());
        let named_home = finder.variable("HOME").filter(|home| *home != host.home);
        for spelling in spellings.iter().chain(&named_home) {
            finder.follow(spelling);
        }
        finder.add_known_homes();
        git_identity::add(&mut finder);
        for name in INSTALL_VARIABLES.iter().chain(CERTIFICATE_VARIABLES) {
            finder.variable(name).iter().for_each(|path| finder.show(path));
        }
        programs::add(&mut finder);
        finder.finish(credentials)
    }
}

impl Finder<'_> {
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        self.request.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    fn add_known_homes(&mut self) {
        let home = Probe::at(&self.host.home);
        for known in KNOWN_HOMES {
            let moved = self.variable(known.variable);
            let named = moved.as_deref().unwrap_or(known.default.as_ref());
            let exists = home.kind(named).is_some();
            let Some(folder) = exists.then(|| self.follow(&self.host.home.join(named))).flatten()
            else {
                self.found
                    .private
                    .extend(moved.filter(|moved| self.is_fit(moved) && !system::covers(moved)));
                continue;
            };
            if known.shown == ["."] {
                folder.is_dir().then(|| self.show_cache(&folder));
                continue;
            }
            if self.is_fit(&folder) {
                self.found.private.insert(folder.clone());
            }
            let inside = Probe::at(&folder);
            for part in inside.each(known.shown, FileType::Directory) {
                self.show_cache(&folder.join(part));
            }
            for file in inside.each(known.settings, FileType::RegularFile) {
                let file = folder.join(file);
                if let Ok(text) = text::read_file(&file) {
                    let redacted = credentials::redact(&file, &text);
                    self.put_settings(file, redacted.into_bytes());
                }
            }
        }
    }

    pub fn read_settings(&self, file: &Path) -> Option<String> {
        file.is_file().then(|| text::read_file(file).ok()).flatten()
    }

    /// The copy takes the file's own place, even if that is a symlink on the host.
    pub fn put_settings(&mut self, file: PathBuf, content: Vec<u8>) {
        let folder = file.parent().and_then(|folder| self.follow(folder));
        if let (Some(folder), Some(name)) = (folder, file.file_name()) {
            self.found.settings.insert(folder.join(name), content);
        }
    }

    /// Shows a file or a folder, unless the jail has it anyway.
    pub fn show(&mut self, path: &Path) {
        match self.follow(path).filter(|real| !self.is_visible(real) && self.is_fit(real)) {
            Some(real) if real.is_dir() => self.found.folders.insert(real),
            Some(real) if real.is_file() => self.found.files.insert(real),
            _ => {}
        }
    }

    pub fn leave_out(&mut self, path: PathBuf) {
        self.found.secrets.push(path);
    }

    /// A cache must be writable, so it gets an overlay even inside a system folder.
    fn show_cache(&mut self, path: &Path) {
        let real =
            self.follow(path).filter(|real| self.is_fit(real) && !system::is_package_store(real));
        self.found.folders.extend(real);
    }

    /// Whether `real` is the system's, or in a granted folder.
    pub fn is_given(&self, real: &Path) -> bool {
        self.found.is_system(real) || self.granted.covers(real)
    }

    pub fn is_visible(&self, real: &Path) -> bool {
        self.is_given(real) || self.found.folders.covers(real)
    }

    /// Whether `real` is narrow enough to be a toolchain, whatever a variable or a link claims.
    pub fn is_fit(&self, real: &Path) -> bool {
        !self.granted.covers(real)
            && !self.off_limits.covers(real)
            && !self.too_wide.contains(real.as_os_str())
    }

    /// Whether the caller's ceilings, if it has any, let it read where `path` leads.
    pub fn caller_may_read(&self, path: &Path) -> bool {
        self.request
            .every_ceiling(|ceiling| path.canonicalize().is_ok_and(|real| ceiling.can_read(&real)))
    }

    /// Resolves an absolute path, and notes each symlink on the way for the jail to have too.
    /// Inside a granted folder it stops, and gives the rest of the path as it is.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest) = match path.strip_prefix(&self.host.home) {
            Ok(rest) => (self.host.home.clone(), rest.to_owned()),
            Err(_) => (PathBuf::from("/"), path.to_owned()),
        };
        'restart: for _ in 0..MAX_LINKS {
            let mut parts = rest.components();
            while let Some(part) = parts.next() {
                match part {
                    Component::Normal(name) => real.push(name),
                    Component::ParentDir => drop(real.pop()),
                    Component::RootDir => real = "/".into(),
                    _ => continue,
                }
                if self.granted.covers(&real) {
                    return Some(real.join(parts.as_path()));
                }
                if self.plain.contains(real.as_os_str()) {
                    continue;
                }
                match real.read_link() {
                    Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
                        self.plain.insert(real.clone().into());
                    }
                    Err(_) => return None,
                    Ok(_) if self.callers.covers(&real) && !self.caller_may_read(path) => {
                        return None;
                    }
                    Ok(target) => {
                        self.found.links.insert(real.clone(), target.clone().into());
                        real.pop();
                        rest = target.join(parts.as_path());
                        continue 'restart;
                    }
                }
            }
            return Some(real);
        }
        None
    }

    fn finish(mut self, credentials: &PathSet) -> Toolchains {
        let Toolchains { folders, files, secrets, .. } = &mut self.found;
        let known: PathSet = credentials.iter().chain([self.host.store.root()]).collect();
        *folders = folders
            .iter()
            .filter(|folder| known.beneath(folder).all(|secret| secret != *folder))
            .collect();
        *files = files.iter().filter(|file| !folders.covers(file)).collect();
        secrets.extend(known.iter().filter(|secret| folders.covers(secret)).map(Path::to_owned));
        secrets.extend(folders.iter().flat_map(credentials::inside));
        self.found
    }
}
