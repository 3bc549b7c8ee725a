//! The binary's entry point. Rust's own reads `/proc/self/maps` and gives every thread a second
//! stack, only to name a stack overflow, and each launch would pay for that.

use std::os::fd::{AsRawFd, IntoRawFd};

use rustix::fs::{Mode, OFlags, open};

use crate::sys;

/// Makes `$main`, which returns the exit status, the entry point of a `#![no_main]` binary. Only
/// glibc then still gives Rust the program's arguments.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        // SAFETY: under `#![no_main]` nothing else has this name, and C may call it with arguments.
        #[unsafe(no_mangle)]
        extern "C" fn main() -> i32 {
            $crate::enter($main)
        }
    };
}

/// Does what of Rust's start-up a program relies on.
#[doc(hidden)]
pub fn enter(main: fn() -> u8) -> i32 {
    const PANICKED: u8 = 101;
    // A file must not land on a standard stream that the caller left closed.
    while let Ok(null) = open("/dev/null", OFlags::RDWR, Mode::empty())
        && null.as_raw_fd() <= 2
    {
        let _kept_open = null.into_raw_fd();
    }
    sys::ignore_broken_pipes();
    // This flushes the standard output.
    std::process::exit(std::panic::catch_unwind(main).unwrap_or(PANICKED).into())
}
