//! Works out the fix for a host that refuses a step of the launch.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use subjail_base::error::Cause;
use subjail_base::{Error, ErrorKind};
use subjail_shim::{SetupError, Stage};

/// A step of the launch that this host refused.
#[derive(Serialize, Deserialize)]
pub struct HostError {
    step: SetupError,
    pub fix: Fix,
}

/// Something that a jail needs of the kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Namespaces,
    Seccomp,
    Landlock,
    Mounts,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fix {
    InstallAppArmorProfile,
    EnableUserNamespaces,
    RaiseNamespaceLimit,
    UseKernelWithNamespaces,
    ConfigureContainer,
    ChangeContainerProfile,
    UnmaskProc,
    LoadOverlayModule,
    AvoidOverlayOnThisFolder,
    EnableLandlock,
    EnableSeccomp,
    LoadNftablesModules,
    RaiseResourceLimits,
    RunDoctor,
}

impl HostError {
    /// Whether a sandbox around the launcher could be what refused this step.
    pub fn is_denial(&self) -> bool {
        let errno = self.step.errno.map(Errno::from_raw_os_error);
        matches!(self.step.stage, Stage::Namespaces | Stage::Mounts | Stage::Seccomp)
            && matches!(errno, Some(Errno::PERM | Errno::ACCESS))
    }

    pub fn feature(&self) -> Feature {
        match self.step.stage {
            Stage::Namespaces => Feature::Namespaces,
            Stage::Seccomp => Feature::Seccomp,
            Stage::Landlock => Feature::Landlock,
            _ => Feature::Mounts,
        }
    }
}

impl std::fmt::Display for HostError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.step.fmt(formatter)
    }
}

impl Cause for HostError {
    const NAME: &str = "host";

    fn kind(&self) -> ErrorKind {
        ErrorKind::Unsupported
    }

    fn hints(&self) -> Vec<String> {
        vec![self.fix.hint()]
    }
}

impl Fix {
    fn of(error: &SetupError) -> Self {
        let errno = error.errno.map(Errno::from_raw_os_error);
        let is_denied = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
        match error.stage {
            // A container sees its host's settings, but cannot change them.
            Stage::Namespaces | Stage::Mounts
                if is_denied && is_in_container() && is_filtered() =>
            {
                let is_apparmors = errno == Some(Errno::ACCESS);
                if is_apparmors { Self::ChangeContainerProfile } else { Self::ConfigureContainer }
            }
            Stage::Namespaces | Stage::Mounts
                if is_denied && setting_is("kernel/apparmor_restrict_unprivileged_userns", "1") =>
            {
                Self::InstallAppArmorProfile
            }
            Stage::Namespaces
                if is_denied && setting_is("kernel/unprivileged_userns_clone", "0") =>
            {
                Self::EnableUserNamespaces
            }
            Stage::Namespaces if errno == Some(Errno::NOSPC) => Self::RaiseNamespaceLimit,
            Stage::Namespaces if errno == Some(Errno::INVAL) => Self::UseKernelWithNamespaces,
            Stage::Namespaces | Stage::Mounts if is_denied => Self::ConfigureContainer,
            Stage::Proc => Self::UnmaskProc,
            Stage::Overlay if errno == Some(Errno::NODEV) => Self::LoadOverlayModule,
            Stage::Overlay => Self::AvoidOverlayOnThisFolder,
            Stage::Landlock => Self::EnableLandlock,
            Stage::Seccomp => Self::EnableSeccomp,
            Stage::Network => Self::LoadNftablesModules,
            _ if matches!(errno, Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE)) => {
                Self::RaiseResourceLimits
            }
            _ => Self::RunDoctor,
        }
    }

    fn hint(self) -> String {
        match self {
            Self::InstallAppArmorProfile => "AppArmor keeps user namespaces from this program; run `subjail doctor --fix`, which loads a profile with `apparmor_parser`",
            Self::EnableUserNamespaces => "user namespaces are switched off; run `sudo sysctl kernel.unprivileged_userns_clone=1`",
            Self::RaiseNamespaceLimit => "user namespaces are switched off or used up; run `sudo sysctl user.max_user_namespaces=16384`",
            Self::UseKernelWithNamespaces => "use a kernel that is built with user, PID and network namespaces",
            Self::ConfigureContainer => "a container, a chroot or a seccomp filter forbids this; start a container with `--security-opt seccomp=FILE`, where FILE holds what `subjail generate container-profile seccomp` prints",
            Self::ChangeContainerProfile => "the container's AppArmor profile forbids mounts; on the host, load the one that `subjail generate container-profile apparmor` prints, and add `--security-opt apparmor=subjail-container`",
            Self::UnmaskProc => "a container masks parts of /proc; start it as a user other than root, with `--security-opt systempaths=unconfined`, or in Podman `--security-opt 'unmask=/proc/*'`",
            Self::LoadOverlayModule => "run `sudo modprobe overlay`",
            Self::AvoidOverlayOnThisFolder => "try `--snapshot`, or set `SUBJAIL_HOME` to a folder on a local disk; `subjail doctor` checks the store",
            Self::EnableLandlock => "use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` list",
            Self::EnableSeccomp => "use Linux 5.19 or later, built with `CONFIG_SECCOMP_FILTER`",
            Self::LoadNftablesModules => "granting hosts needs nftables; run `sudo modprobe --all nf_tables nft_chain_nat nft_redir`",
            Self::RaiseResourceLimits => "processes, memory or open files have run out; raise that limit, or run fewer jails at once",
            Self::RunDoctor => "run `subjail doctor`, which checks this host and prints the fix",
        }
        .into()
    }
}

pub(crate) fn explain(error: &SetupError) -> Error {
    HostError { step: error.clone(), fix: Fix::of(error) }.into()
}

/// For a launch whose jail was built, but whose `program` did not start.
pub(crate) fn explain_exec(error: &SetupError, program: &std::ffi::OsStr) -> Error {
    let program = program.display();
    if error.errno == Some(Errno::NOENT.raw_os_error()) {
        Error::new(ErrorKind::CommandNotFound, format!("command `{program}` not found in the jail"))
            .hint("check its name, `PATH` and its `#!` line; `--read FOLDER` shows a folder that the jail lacks")
    } else {
        Error::new(
            ErrorKind::CommandNotExecutable,
            format!("cannot run `{program}`: {}", error.cause),
        )
        .hint("name an executable file, or run a script through its interpreter")
    }
}

fn is_in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| std::path::Path::new(mark).exists())
}

fn is_filtered() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.seccomp.is_some_and(|mode| mode != 0))
}

fn setting_is(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|set| set.trim() == value)
}
