//! Where things are, as a test sees them.

use std::path::{Path, PathBuf};

/// The user and group id of the tests' unprivileged user.
pub const USER_ID: u32 = 4242;
pub const USER_NAME: &str = "tester";

/// The test's own folder on disk, which holds or backs everything below.
pub const SCRATCH: &str = "/srv";
pub const BIN: &str = "/srv/bin";
pub const TEST_PROGRAM: &str = "/srv/test-program";
pub const CHECKOUT: &str = "/srv/checkout";
pub const TOOLS: &str = "/srv/tools";
/// Why the tools could not be installed, if so.
pub const TOOLS_ERROR: &str = "/srv/tools-error";
pub const RUST: &str = "/srv/rust";
pub const RUSTUP: &str = "/srv/rustup";
pub const NODE: &str = "/srv/node";
/// Made when the body returns, so that a test which never ran cannot pass.
pub const PASSED: &str = "/srv/outside/passed";
pub const OUTSIDE: &str = "/srv/outside";

pub const HOME: &str = "/home/tester";
pub const WORKSPACE: &str = "/home/tester/project";

/// Where a path under [`SCRATCH`] is, before the test's own mounts exist.
pub fn on_disk(scratch: &Path, path: &str) -> PathBuf {
    scratch.join(Path::new(path).strip_prefix(SCRATCH).unwrap())
}
