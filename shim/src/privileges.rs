//! Capabilities. PID 1 holds them all in its user namespace while it builds the jail, and no longer.

use std::io;

use rustix::thread::{
    CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets, set_capabilities,
    set_capabilities_secure_bits, set_no_new_privs,
};

use crate::error::During;
use crate::{SetupError, Stage};

/// Makes sure that no `exec` from here on gains a capability. Those that are held now still work.
pub(crate) fn forbid_gaining() -> Result<(), SetupError> {
    empty_bounding_set().during(Stage::Namespaces, "empty the bounding set")
}

/// Gives up every capability, and reads the sets back to be sure.
pub(crate) fn drop_all() -> Result<(), SetupError> {
    // The ambient set is always a subset of the permitted one, so this empties it too.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    let cleared = set_capabilities(None, sets).map_err(io::Error::from);
    cleared.and_then(|()| verify_none_left()).during(Stage::Process, "drop capabilities")
}

fn empty_bounding_set() -> io::Result<()> {
    set_no_new_privs(true)?;
    // Otherwise uid 0 would get its capabilities back at `exec`.
    set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    // By number, so that capabilities newer than any library go too.
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    Ok(())
}

fn verify_none_left() -> io::Result<()> {
    let sets = rustix::thread::capabilities(None)?;
    let left = sets.effective | sets.permitted | sets.inheritable;
    if left.is_empty() { Ok(()) } else { Err(io::Error::other(format!("{left:?} is left"))) }
}
