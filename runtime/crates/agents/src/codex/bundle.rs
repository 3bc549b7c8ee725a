//! How Codex is installed: a binary, and beside it the helper programs that its tools need.

use std::path::{Path, PathBuf};

use subjail_launcher::plan::JailExtras;

use crate::kind::Kind;
use crate::packaging::Packaging;

pub(super) const PACKAGING: Packaging = Packaging {
    kind: Kind::Codex,
    npm_package: "@openai/codex",
    // Earlier ones cannot switch their own sub-agents off.
    oldest: "0.145.0",
    is_binary,
    in_package,
    script: "bin/codex.js",
    in_site_packages: "codex_cli_bin/bin/codex",
};

/// Releases name the binary `codex`, or `codex-` and a target triple.
fn is_binary(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name == "codex" || (name.starts_with("codex-") && name.contains("-linux-"))
}

fn in_package(package: &Path) -> Vec<PathBuf> {
    let vendor = package.join(format!("vendor/{}-unknown-linux-musl", std::env::consts::ARCH));
    vec![vendor.join("bin/codex"), vendor.join("codex/codex")]
}

/// The file that describes the folder with `binary` and its helpers, if they are in one.
pub(super) fn manifest(binary: &Path) -> Option<PathBuf> {
    Some(binary.ancestors().nth(2)?.join("codex-package.json")).filter(|file| file.is_file())
}

/// Shows a jail all that it needs in order to run this Codex.
pub(super) fn show(binary: &Path, extras: &mut JailExtras) {
    let bundle = manifest(binary).and_then(|file| Some(file.parent()?.to_owned()));
    let helper = Some(binary.with_file_name("codex-code-mode-host")).filter(|it| it.is_file());
    let loose = || [binary.to_owned()].into_iter().chain(helper).collect();
    for part in bundle.map_or_else(loose, |folder| vec![folder]) {
        extras.shown_at.push((part.clone(), Kind::Codex.real(&part)));
        extras.shown.push(part);
    }
}
