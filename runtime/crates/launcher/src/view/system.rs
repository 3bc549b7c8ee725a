//! The folders of the operating system that every confined jail has.

use std::path::Path;
use std::sync::LazyLock;

use subjail_policy::PathSet;

const PACKAGE_STORES: &[&str] = &["/nix/store", "/gnu/store"];

/// People keep projects here too, so a jail sees only the installations in it.
pub const OPT: &str = "/opt";

pub const FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/snap",
    "/nix/store",
    "/nix/var/nix/profiles",
    "/gnu/store",
    "/var/lib/dpkg",
    "/var/lib/ca-certificates",
    "/var/cache/fontconfig",
    "/sys/devices/system/cpu",
];

/// Empty and writable in every jail.
pub const TEMPORARY: &[&str] = &["/tmp", "/var/tmp", "/dev/shm", "/run"];

pub fn covers(path: &Path) -> bool {
    static ALL: LazyLock<PathSet> = LazyLock::new(|| FOLDERS.iter().collect());
    ALL.covers(path)
}

pub fn is_package_store(path: &Path) -> bool {
    PACKAGE_STORES.iter().any(|store| path.starts_with(store))
}
