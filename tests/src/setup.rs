//! The privileged part of a test: its mounts, accounts and addresses.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use rustix::mount::{self, MountFlags};

use crate::isolation::in_user_namespace;
use crate::layout::{self, USER_ID, USER_NAME};
use crate::{TestHost, programs};

/// The test's host, with root's privileges. Files made through it are root's until given away.
pub struct Setup {
    host: TestHost,
    user: u32,
}

impl Deref for Setup {
    type Target = TestHost;

    fn deref(&self) -> &TestHost {
        &self.host
    }
}

impl Setup {
    /// Turns fresh namespaces, entered in the scratch folder, into a host of the test's own.
    pub(crate) fn private_host(user: u32) -> Self {
        umask(Mode::from_bits_truncate(0o022));
        mount_scratch();
        let setup = Self { host: TestHost::new(0), user };
        for (folder, mode) in [("/home", 0o755), ("/root", 0o700), ("/var/tmp", 0o1777)] {
            setup.replace_folder(folder);
            setup.chmod(folder, mode);
        }
        // Codex's own sandbox fails if `/tmp` is a bind mount whose source is out of sight.
        setup.mount_tmpfs("/tmp", "mode=1777");
        setup.mount_tmpfs("/run", "mode=755");
        setup.mount_tmpfs("/dev/shm", "mode=1777");
        setup.add_account();
        setup.command("ip", ["link", "set", "lo", "up"]).ok();
        setup
    }

    fn add_account(&self) {
        let root_home = if self.user == 0 { layout::HOME } else { "/root" };
        self.replace_file(
            "/etc/passwd",
            format!(
                "root:x:0:0::{root_home}:/bin/bash\n\
                 {USER_NAME}:x:{USER_ID}:{USER_ID}::{}:/bin/bash\n\
                 nobody:x:65534:65534::/nonexistent:/bin/false\n",
                layout::HOME
            ),
        );
        self.replace_file(
            "/etc/group",
            format!("root:x:0:\ntty:x:5:\n{USER_NAME}:x:{USER_ID}:\nnogroup:x:65534:\n"),
        );
        for folder in [layout::HOME, layout::WORKSPACE, layout::OUTSIDE] {
            self.mkdir(folder);
            self.give_to_user(folder);
        }
    }

    /// Shows this test alone AppArmor's restriction of user namespaces as on or off. Where it is
    /// on, a jail may make none.
    pub fn show_user_namespaces_as_restricted(&self, is_restricted: bool) {
        // The kernel gives a fresh `/proc` only while one with nothing covered is in view.
        self.mkdir("/run/proc");
        self.sh("mount -t proc proc /run/proc").ok();
        let boot = self.read("/proc/sys/kernel/random/boot_id");
        self.mount_tmpfs("/proc/sys/kernel", "mode=755");
        self.write("/proc/sys/kernel/random/boot_id", boot);
        let setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        self.write(setting, format!("{}\n", u8::from(is_restricted)));
    }

    /// Adds an address such as `203.0.113.7/32` to the loopback device.
    pub fn add_address(&self, address: &str) {
        self.command("ip", ["address", "add", address, "dev", "lo"]).ok();
    }

    /// Gives a system file such as `/etc/hosts` other contents, for this test alone.
    pub fn replace_file(&self, path: &str, contents: impl AsRef<[u8]>) {
        let replacement = backing_for(path);
        fs::write(&replacement, contents).unwrap();
        if let (false, Ok(target)) = (Path::new(path).exists(), fs::read_link(path)) {
            // Often `resolv.conf` is a link into `/run`, which is empty here.
            self.write(Path::new(path).with_file_name(target), "");
        }
        mount::mount_bind(&replacement, path).unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    /// Makes a system folder such as `/opt` an empty one on disk, for this test alone.
    pub fn replace_folder(&self, path: &str) {
        let replacement = backing_for(path);
        fs::create_dir(&replacement).unwrap();
        mount::mount_bind(&replacement, path).unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    /// Lets this test add entries to a system folder such as `/etc`, which the machine does not get.
    /// Files that were mounted over in it stay as they are.
    pub fn make_writable(&self, path: &str) {
        let copy = backing_for(path);
        fs::create_dir(&copy).unwrap();
        // An ordinary user cannot read all of it, and needs none of the rest.
        self.command("cp", ["-a"]).arg(format!("{path}/.")).arg(&copy).run();
        mount::mount_bind(&copy, path).unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    /// Mounts a tmpfs with options such as `size=1m`. Everyone may write to it unless they say otherwise.
    pub fn mount_tmpfs(&self, path: impl AsRef<Path>, options: &str) {
        let options = std::ffi::CString::new(options).unwrap();
        mount::mount("tmpfs", self.mount_point(path), "tmpfs", MountFlags::empty(), &*options)
            .unwrap();
    }

    /// Mounts a new ext4 file system of the old kind, whose times have no fractions of a second.
    pub fn mount_with_whole_seconds(&self, path: impl AsRef<Path>) {
        let (image, path) = (backing_for("whole-seconds"), self.mount_point(path));
        self.command("mke2fs", ["-q", "-t", "ext4", "-I", "128"]).arg(&image).arg("64M").ok();
        // Only the real root may use a loop device.
        let (program, options) = if in_user_namespace() {
            ("fuse2fs", "allow_other,fakeroot")
        } else {
            ("mount", "loop")
        };
        self.command(program, ["-o", options]).args([&image, &path]).ok();
        self.give_to_user(path);
    }

    /// Shows the folder `source` at `target` too.
    pub fn bind(&self, source: impl AsRef<Path>, target: impl AsRef<Path>) {
        mount::mount_bind(self.mount_point(source), self.mount_point(target)).unwrap();
    }

    /// Makes a folder, and any missing above it, as the test's user would have.
    fn mount_point(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mount_point(path.parent().unwrap());
            self.mkdir(&path);
            self.give_to_user(&path);
        }
        path
    }

    /// Makes the test's user the owner of `path` and of all beneath it.
    pub fn give_to_user(&self, path: impl AsRef<Path>) {
        // In a user namespace, root and the test's user are one and the same outside.
        if !in_user_namespace() {
            self.chown(path, self.user, self.user);
        }
    }

    /// Gives `path` and all beneath it to any owner.
    pub fn chown(&self, path: impl AsRef<Path>, user: u32, group: u32) {
        let path = self.path(path);
        lchown(&path, Some(user), Some(group))
            .expect("this test needs a second user: add yours to /etc/subuid, or run it as root");
        if path.is_dir() && !path.is_symlink() {
            for entry in fs::read_dir(path).unwrap() {
                self.chown(entry.unwrap().path(), user, group);
            }
        }
    }
}

fn mount_scratch() {
    let scratch = std::env::current_dir().unwrap();
    for folder in [&scratch, &layout::on_disk(&scratch, layout::BIN)] {
        fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
    }
    for name in programs::LINKED_FOLDERS {
        let link = layout::on_disk(&scratch, name);
        let Ok(folder) = link.canonicalize() else { continue };
        fs::remove_file(&link).unwrap();
        fs::create_dir(&link).unwrap();
        // The program knows which flags a remount in a user namespace has to repeat.
        let mut mount = std::process::Command::new("mount");
        assert!(
            mount.args(["--rbind", "-o", "ro"]).args([folder, link]).status().unwrap().success()
        );
    }
    mount::mount_bind_recursive(&scratch, layout::SCRATCH).unwrap();
}

fn backing_for(path: &str) -> PathBuf {
    let backing = Path::new(layout::SCRATCH).join("replaced");
    fs::create_dir_all(&backing).unwrap();
    backing.join(path.replace('/', "_"))
}
