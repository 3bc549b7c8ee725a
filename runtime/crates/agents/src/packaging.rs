//! Finds an agent's native binary behind the wrappers that package managers put on `PATH`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use subjail_base::error::Context;
use subjail_base::{Error, Result};

use crate::error::AgentError;
use crate::helper;
use crate::kind::Kind;

/// Package managers' wrapper scripts are far shorter.
const MAX_SCRIPT_BYTES: u64 = 16 << 10;
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// How the name of an npm package with a binary for this machine ends.
const NPM_PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-arm64" } else { "linux-x64" };

/// How one agent is installed.
pub(crate) struct Packaging {
    pub kind: Kind,
    pub npm_package: &'static str,
    /// The oldest version that works as a jailed child.
    pub oldest: &'static str,
    /// Whether a native binary at this path would be the agent's.
    pub is_binary: fn(&Path) -> bool,
    /// Where the binary may be, in an npm package whose name starts with the agent's.
    pub in_package: fn(&Path) -> Vec<PathBuf>,
    /// The start script in its npm package.
    pub script: &'static str,
    /// Where its Python SDK keeps a copy, below `site-packages`.
    pub in_site_packages: &'static str,
}

impl Packaging {
    /// The user's binary: the first on the launcher's own `PATH`, with symlinks resolved.
    pub fn find(&self) -> Result<PathBuf> {
        let (name, title) = (self.kind.name(), self.kind.title());
        let named: Vec<_> = which::which_all(name).into_iter().flatten().collect();
        named.iter().find_map(|program| self.behind(program)).ok_or_else(|| match named.first() {
            None => {
                let install = format!("install it with `npm install -g {}`, then log in", self.npm_package);
                let others = Kind::ALL.into_iter().filter(|other| which::which(other.name()).is_ok());
                others.fold(Error::bad_input(format!("`{name}` is not on `PATH`"), install), |error, it| {
                    error.hint(format!(
                        "or use your {}: give a task `--with {it}`, and `wrap` or `mcp` `--allow-agent {it}`",
                        it.title()
                    ))
                })
            }
            Some(wrapper) => Error::bad_input(
                format!(
                    "`{}` is a wrapper that does not lead to {title}'s binary",
                    wrapper.display()
                ),
                format!("put the folder that {title} is really installed in on `PATH` too"),
            ),
        })
    }

    /// The binary that `program` is, links to or starts.
    pub fn behind(&self, program: &Path) -> Option<PathBuf> {
        let real = program.canonicalize().ok()?;
        self.native(&real).or_else(|| {
            let script = String::from_utf8(head(&real, MAX_SCRIPT_BYTES)?).ok()?;
            let started = self.started_by(&script, real.parent()?);
            [real].into_iter().chain(started).find_map(|path| {
                let packages = self.searched_by(&path.canonicalize().ok()?);
                self.native(&path).or(packages.iter().find_map(|it| self.in_npm_package(it)))
            })
        })
    }

    /// The npm packages that lead from `PATH` to `binary`.
    pub fn packages_on_the_way(&self, binary: &Path) -> Vec<PathBuf> {
        let script = which::which(self.kind.name()).ok().and_then(|it| it.canonicalize().ok());
        let searched = script.map(|script| self.searched_by(&script)).unwrap_or_default();
        let own = searched.last().cloned();
        let real = searched.iter().filter_map(|package| package.canonicalize().ok());
        real.filter(|package| binary.starts_with(package)).chain(own).collect()
    }

    /// The packages in which npm's start script at this path looks for the binary: one for this
    /// platform, in or beside its own, and last its own.
    fn searched_by(&self, script: &Path) -> Vec<PathBuf> {
        let package = script.ancestors().nth(2).filter(|_| script.ends_with(self.script));
        let platform = format!("node_modules/{}-{NPM_PLATFORM}", self.npm_package);
        let near = package.into_iter().flat_map(Path::ancestors).map(|it| it.join(&platform));
        near.chain(package.map(Path::to_owned)).collect()
    }

    pub fn in_npm_package(&self, package: &Path) -> Option<PathBuf> {
        (self.in_package)(package).iter().find_map(|path| self.native(path))
    }

    fn native(&self, path: &Path) -> Option<PathBuf> {
        let binary = path.canonicalize().ok()?;
        ((self.is_binary)(&binary) && head(&binary, 4)? == b"\x7fELF").then_some(binary)
    }

    /// The paths to the agent that a shell wrapper names, such as pnpm's.
    fn started_by(&self, script: &str, folder: &Path) -> Vec<PathBuf> {
        let is_agent = |word: &String| {
            word.contains('/')
                && Path::new(word).file_stem().is_some_and(|it| it == self.kind.name())
        };
        let paths = script.lines().filter_map(shlex::split).flatten().filter(is_agent);
        paths.map(|word| folder.join(word.trim_start_matches("$basedir/"))).collect()
    }

    /// What `binary --version` prints, if that version is new enough.
    pub fn run_for_version(&self, binary: &Path) -> Result<String> {
        let printed = helper::output(Command::new(binary).arg("--version"), VERSION_TIMEOUT)
            .cannot_with(|| format!("run `{}`", binary.display()))?;
        let version = printed.split_whitespace().find(|word| numbers(word).is_some());
        version.map_or(Ok(()), |version| self.check_version(version))?;
        Ok(printed.trim().to_owned())
    }

    /// A build from source calls itself 0.0.0, and is taken to be new.
    pub fn check_version(&self, version: &str) -> Result<()> {
        if numbers(version).is_none_or(|it| it == [0; 3] || Some(it) >= numbers(self.oldest)) {
            return Ok(());
        }
        Err(Error::from(AgentError::TooOld {
            agent: self.kind,
            found: version.into(),
            needed: self.oldest.into(),
            package: self.npm_package.into(),
        }))
    }

    /// Refuses a binary that is too old. Its package's `manifest`, or its own name, tells
    /// that sooner than a start.
    pub fn check_age(&self, binary: &Path, manifest: Option<PathBuf>) -> Result<()> {
        let text = manifest.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let manifest: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let name = binary.file_name().and_then(|name| name.to_str());
        match manifest["version"].as_str().or(name.filter(|name| numbers(name).is_some())) {
            Some(version) => self.check_version(version),
            None => self.run_for_version(binary).map(drop),
        }
    }
}

fn numbers(version: &str) -> Option<[u64; 3]> {
    let mut parts = version.split(['.', '-', '+']).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

fn head(path: &Path, length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(length).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
