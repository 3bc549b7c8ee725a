//! Finds the programs that tests run, while the developer's files and network are still in reach.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::layout::{self, on_disk};

/// The folders that [`provide`] leaves as links, for the set-up to replace with read-only mounts.
pub const LINKED_FOLDERS: [&str; 4] = [layout::CHECKOUT, layout::TOOLS, layout::RUST, layout::NODE];

const WHEEL: &str = "SUBJAIL_TEST_WHEEL";

static TOOLS: LazyLock<Result<PathBuf, String>> = LazyLock::new(install_tools);

/// Fills `scratch`. What is missing fails only the tests that use it.
pub fn provide(scratch: &Path) {
    let this_program = env::current_exe().unwrap();
    let built = this_program
        .ancestors()
        .find(|folder| folder.join("probe").is_file())
        .expect("`probe` is not built: run `cargo build --workspace`");
    let subjail = env::var_os("SUBJAIL_TEST_BINARY").map_or(built.join("subjail"), PathBuf::from);
    assert!(subjail.is_file(), "{subjail:?} is missing: run `cargo build --workspace`");

    let bin = on_disk(scratch, layout::BIN);
    fs::create_dir(&bin).unwrap();
    share(&subjail, &bin.join("subjail"));
    for name in ["probe", "scripted-model", "library-example"] {
        if built.join(name).exists() {
            share(&built.join(name), &bin.join(name));
        }
    }
    if let Some(wheel) = env::var_os(WHEEL).map(PathBuf::from) {
        share(&wheel, &scratch.join(wheel.file_name().unwrap()));
    }
    if let Some(rustup) = on_path("rustup") {
        share(&rustup, &on_disk(scratch, layout::RUSTUP));
    }
    share(&this_program, &on_disk(scratch, layout::TEST_PROGRAM));

    let link = |folder: &Path, name| symlink(folder, on_disk(scratch, name)).unwrap();
    link(checkout(), layout::CHECKOUT);
    match &*TOOLS {
        Ok(tools) => link(tools, layout::TOOLS),
        Err(error) => fs::write(on_disk(scratch, layout::TOOLS_ERROR), error).unwrap(),
    }
    for (program, name) in [(Some(env!("CARGO").into()), layout::RUST), (node(), layout::NODE)] {
        if let Some(prefix) = program.as_deref().and_then(|path| path.ancestors().nth(2)) {
            link(prefix, name);
        }
    }
}

impl crate::TestHost {
    /// The Python wheel under test, if there is one.
    pub fn wheel(&self) -> Option<PathBuf> {
        Some(Path::new(layout::SCRATCH).join(Path::new(&env::var_os(WHEEL)?).file_name()?))
    }
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Not a bind mount: a folder with mounts beneath it cannot be an overlay's layer.
fn share(program: &Path, name: &Path) {
    let program = program.canonicalize().unwrap();
    if fs::hard_link(&program, name).is_err() {
        // In a process of its own, or another thread's fork would make the copy "text file busy".
        assert!(Command::new("cp").arg(program).arg(name).status().unwrap().success());
    }
}

/// Node, if it is a version manager's and so out of the test user's reach.
fn node() -> Option<PathBuf> {
    on_path("node").filter(|node| node.ends_with("bin/node") && !node.starts_with("/usr"))
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).find_map(|folder| folder.join(program).canonicalize().ok())
}

fn install_tools() -> Result<PathBuf, String> {
    let script = checkout().join("tests/tools/install");
    let output = Command::new(&script).output().map_err(|error| format!("{script:?}: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
