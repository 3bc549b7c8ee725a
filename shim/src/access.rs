//! Landlock. The mounts decide what a jail can see; this refuses a second time the writes that
//! they should not allow, and signals and abstract sockets that lead out.

use std::ffi::OsString;
use std::io;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};

use crate::error::During;
use crate::{Grant, Network, SetupError, Stage};

/// Before this, Landlock forbids every rename and link across folders.
const OLDEST: ABI = ABI::V2;
/// Rights up to this are enforced where the kernel knows them.
const NEWEST: ABI = ABI::V9;

/// Returns the kernel's Landlock ABI.
pub(crate) fn restrict(grants: &[(OsString, Grant)], network: Network) -> Result<u32, SetupError> {
    enforce(grants, network)
        .map_err(io::Error::other)
        .during(Stage::Landlock, "enforce Landlock (ABI 2 or later)")
}

fn enforce(
    grants: &[(OsString, Grant)],
    network: Network,
) -> Result<u32, Box<dyn std::error::Error + Send + Sync>> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::Signal)?;
    if network == Network::Own {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
    }
    let reading = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
    let mut ruleset = ruleset.create()?.add_rule(PathBeneath::new(PathFd::new("/")?, reading))?;
    for (path, grant) in grants {
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, rights(*grant)))?;
    }
    match ruleset.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, kernel_abi } => {
            Ok(kernel_abi.map_or(effective_abi as u32, i32::unsigned_abs))
        }
        status => Err(format!("{status:?}").into()),
    }
}

fn rights(grant: Grant) -> BitFlags<AccessFs> {
    match grant {
        Grant::Everything => AccessFs::from_all(NEWEST),
        Grant::WriteExisting => AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        Grant::Connect => AccessFs::ResolveUnix | AccessFs::ReadFile,
    }
}
