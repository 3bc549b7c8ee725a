//! The user and group that a jail runs as.

use std::io;

use rustix::process::{getegid, geteuid};

/// The caller's ids, which the jail keeps.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub user: u32,
    pub group: u32,
}

impl Identity {
    pub fn current() -> Self {
        Self { user: geteuid().as_raw(), group: getegid().as_raw() }
    }

    /// Maps these ids, and no others, into the user namespace that this process has just entered.
    pub fn map(self) -> io::Result<()> {
        let Self { user, group } = self;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
    }
}
