//! Links the `subjail` binary for a quick start: statically and at a fixed address, where the C
//! library allows it, and with the code of a launch in one place.
//!
//! `-C target-feature=+crt-static` would do the first, but a package cannot set that for
//! `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Each shared library that rustc asks for, and the archives that stand in for it.
const STAND_INS: [(&str, &[&str]); 3] = [
    ("libc.so", &["libc.a", "libgcc.a", "libgcc_eh.a"]),
    ("libgcc_s.so", &["libgcc_eh.a"]),
    ("libm.so", &["libm.a"]),
];

/// Spread over the whole binary, a launch's functions would take a page fault each.
const ORDER: &str = "launch-order.ld";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SUBJAIL_LINK_DYNAMICALLY");
    let variable = |name| env::var(name).unwrap_or_default();
    let is_native_glibc =
        variable("CARGO_CFG_TARGET_ENV") == "gnu" && variable("HOST") == variable("TARGET");
    let is_chosen = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
        || env::var_os("SUBJAIL_LINK_DYNAMICALLY").is_some();
    if !is_native_glibc || is_chosen {
        return Ok(());
    }
    let folder = PathBuf::from(variable("OUT_DIR"));
    for (library, archives) in STAND_INS {
        let Some(paths) =
            archives.iter().map(|archive| locate(archive)).collect::<Option<Vec<_>>>()
        else {
            println!("cargo::warning=no static C library is installed, so launches will be slower");
            return Ok(());
        };
        fs::write(folder.join(library), format!("GROUP({})", paths.join(" ")))?;
    }
    for argument in ["-static", "-no-pie", &format!("-L{}", folder.display())] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    // Other linkers, such as mold, do not read such scripts.
    let has_usual_linker = variable("RUSTC_LINKER").is_empty()
        && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && has_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/{ORDER}", variable("CARGO_MANIFEST_DIR"));
    }
    Ok(())
}

/// The archive's path, quoted for a linker script.
fn locate(archive: &str) -> Option<String> {
    let found = Command::new("cc").arg(format!("-print-file-name={archive}")).output().ok()?;
    let path = String::from_utf8(found.stdout).ok()?;
    Path::new(path.trim()).is_absolute().then(|| format!("\"{}\"", path.trim()))
}
