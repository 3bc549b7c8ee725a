//! Lets Ctrl-C cut the slow part of a launch short, so that what it has copied is removed as it
//! unwinds. Only the command line sets this, and only while it makes its one launch.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn set(is_interrupted: bool) {
    IS_INTERRUPTED.store(is_interrupted, Ordering::Relaxed);
}

/// For each round of a loop that can take long.
pub fn check() -> io::Result<()> {
    // Not `ErrorKind::Interrupted`, on which the standard library tries again.
    match IS_INTERRUPTED.load(Ordering::Relaxed) {
        true => Err(io::Error::other("interrupted")),
        false => Ok(()),
    }
}
