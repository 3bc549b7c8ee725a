//! Finds Codex's native binary behind the wrappers that package managers put on `PATH`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use subjail_base::{Error, Result};

/// Package managers' wrapper scripts are far shorter.
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

/// One installed Codex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Install {
    /// The native binary, with symlinks resolved.
    pub binary: PathBuf,
    /// The npm packages that lead from `PATH` to it.
    pub packages: Vec<PathBuf>,
}

impl Install {
    /// The user's Codex: the first on the launcher's own `PATH`.
    pub fn find() -> Result<Self> {
        let named: Vec<_> = which::which_all("codex").into_iter().flatten().collect();
        named.iter().find_map(|program| Self::behind(program)).ok_or_else(|| match named.first() {
            None => Error::bad_input(
                "`codex` is not on `PATH`",
                "install it with `npm install -g @openai/codex`, then run `codex login`",
            ),
            Some(wrapper) => Error::bad_input(
                format!(
                    "`{}` is a wrapper that does not lead to Codex's binary",
                    wrapper.display()
                ),
                "put the folder that Codex is really installed in on `PATH` too",
            ),
        })
    }

    /// The Codex that `program` is, links to or starts.
    pub fn behind(program: &Path) -> Option<Self> {
        let real = program.canonicalize().ok()?;
        Self::at(&real).or_else(|| {
            let script = String::from_utf8(head(&real, MAX_SCRIPT_BYTES)?).ok()?;
            let started = started_by(&script, real.parent()?);
            [real].into_iter().chain(started).find_map(|path| {
                Self::at(&path).or_else(|| Self::of_npm_script(&path.canonicalize().ok()?))
            })
        })
    }

    fn at(path: &Path) -> Option<Self> {
        let binary = path.canonicalize().ok()?;
        (is_binary_name(&binary) && head(&binary, 4)? == b"\x7fELF")
            .then_some(Self { binary, packages: Vec::new() })
    }

    /// `@openai/codex/bin/codex.js` starts the binary of a platform package in or beside its own.
    fn of_npm_script(script: &Path) -> Option<Self> {
        let package = script.parent()?.parent().filter(|_| script.ends_with("bin/codex.js"))?;
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let platform = format!("node_modules/@openai/codex-linux-{arch}");
        let near = package.ancestors().map(|folder| folder.join(&platform));
        near.chain([package.to_owned()]).find_map(|holder| {
            let packages = vec![package.to_owned(), holder.canonicalize().ok()?];
            Some(Self { packages, ..Self::in_package(&holder)? })
        })
    }

    /// The binary in the `vendor` folder of an npm package.
    pub fn in_package(package: &Path) -> Option<Self> {
        let vendor = package.join(format!("vendor/{}-unknown-linux-musl", std::env::consts::ARCH));
        ["bin/codex", "codex/codex"].into_iter().find_map(|binary| Self::at(&vendor.join(binary)))
    }

    /// The folder with the helper programs that Codex's tools need, or else the binary alone.
    pub fn bundle(&self) -> &Path {
        let is_bundle = |folder: &&Path| folder.join("codex-package.json").is_file();
        self.binary.ancestors().nth(2).filter(is_bundle).unwrap_or(&self.binary)
    }

    /// What a jail must see in order to run this Codex.
    pub fn parts(&self) -> Vec<PathBuf> {
        let helper = self.binary.with_file_name("codex-code-mode-host");
        let is_loose = !helper.starts_with(self.bundle()) && helper.is_file();
        [self.bundle().to_owned()].into_iter().chain(is_loose.then_some(helper)).collect()
    }
}

/// Releases name the binary `codex`, or `codex-` and a target triple.
pub fn is_binary_name(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name == "codex" || (name.starts_with("codex-") && name.contains("-linux-"))
}

/// The paths to Codex that a shell wrapper names, such as pnpm's.
fn started_by(script: &str, folder: &Path) -> Vec<PathBuf> {
    let words = script.lines().filter_map(shlex::split).flatten();
    let paths = words.filter(|word| word.ends_with("/codex.js") || word.ends_with("/codex"));
    paths.map(|word| folder.join(word.trim_start_matches("$basedir/"))).collect()
}

fn head(path: &Path, length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(length).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
