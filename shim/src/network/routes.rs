//! The addresses and routes of the jail's one interface.

use std::io;

use libc::{AF_INET, AF_INET6, NLM_F_CREATE};

use super::OWN_ADDRESS;
use super::netlink::{Netlink, attribute, message};

/// The index of `lo` in every namespace.
const LO: [u8; 4] = 1u32.to_ne_bytes();

/// `ip link set lo up; ip address add OWN_ADDRESS/32 dev lo`
pub(super) fn raise_loopback(routing: &Netlink) -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    // struct ifinfomsg: family and type, index, flags, which flags to change.
    let link = message(libc::RTM_NEWLINK, 0, &[&[0; 4], &LO, &up, &up]);
    // struct ifaddrmsg: family, prefix length, flags, scope, index.
    let header = [AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    let local = attribute(libc::IFA_LOCAL, &OWN_ADDRESS.octets());
    routing.send(&[link, message(libc::RTM_NEWADDR, NLM_F_CREATE, &[&header, &LO, &local])])
}

/// `ip route add local default dev lo`, so that a packet for any address meets the redirect.
pub(super) fn route_everything_locally(routing: &Netlink, has_ipv6: bool) -> io::Result<()> {
    let route = |family: i32, source: &[u8]| {
        // struct rtmsg: family, prefix lengths and TOS; table, protocol, scope and type; flags.
        let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
        let header = [[family as u8, 0, 0, 0], kind, [0; 4]].concat();
        message(
            libc::RTM_NEWROUTE,
            NLM_F_CREATE,
            &[&header, &attribute(libc::RTA_OIF, &LO), source],
        )
    };
    let mut routes = vec![route(AF_INET, &attribute(libc::RTA_PREFSRC, &OWN_ADDRESS.octets()))];
    routes.extend(has_ipv6.then(|| route(AF_INET6, &[])));
    routing.send(&routes)
}
