//! The addresses by which a jail knows the names that it has resolved.

use std::net::Ipv4Addr;
use std::sync::Mutex;

use indexmap::IndexSet;
use subjail_base::threads::lock;
use subjail_policy::Host;
use subjail_shim::network::OWN_ADDRESS;

/// The addresses of 198.18.0.0/15 above the jail's own.
const MAX_STAND_INS: usize = (1 << 17) - 2;
const FIRST: u32 = OWN_ADDRESS.to_bits() + 1;

/// Each name keeps its address for the whole run.
#[derive(Default)]
pub(super) struct StandIns(Mutex<IndexSet<Host>>);

impl StandIns {
    /// `None` for a new name once every address is taken.
    pub fn address_for(&self, host: &Host) -> Option<Ipv4Addr> {
        let mut hosts = lock(&self.0);
        if hosts.len() < MAX_STAND_INS {
            hosts.insert(host.clone());
        }
        Some(Ipv4Addr::from_bits(FIRST + hosts.get_index_of(host)? as u32))
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<Host> {
        lock(&self.0).get_index(address.to_bits().checked_sub(FIRST)? as usize).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jail_has_131_070_names_and_keeps_them_when_more_are_refused() {
        let (stand_ins, name) = (StandIns::default(), |n| Host::Name(format!("{n}.test")));
        let given: Vec<_> = (0..500_000).filter_map(|n| stand_ins.address_for(&name(n))).collect();
        assert_eq!(given.len(), 131_070);
        for (n, address) in [(0, [198, 18, 0, 2]), (131_069, [198, 19, 255, 255])] {
            assert_eq!(stand_ins.address_for(&name(n)), Some(address.into()));
            assert_eq!(stand_ins.host_at(address.into()), Some(name(n)));
        }
        assert_eq!(stand_ins.host_at(OWN_ADDRESS), None);
        assert_eq!(stand_ins.host_at([198, 20, 0, 0].into()), None);
    }
}
