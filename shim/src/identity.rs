use std::io;

use rustix::process::{getegid, geteuid};

/// The caller's ids, which the jail keeps.
#[derive(Clone, Copy)]
pub(crate) struct Identity(u32, u32);

impl Identity {
    pub fn current() -> Self {
        Self(geteuid().as_raw(), getegid().as_raw())
    }

    /// Maps these ids, and no others, into the user namespace that this process has just entered.
    pub fn map(self) -> io::Result<()> {
        let Self(user, group) = self;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
    }
}
