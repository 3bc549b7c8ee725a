//! The nftables rule that hands every outbound TCP connection to one listener:
//!
//! ```text
//! table ip subjail {
//!     chain subjail {
//!         type nat hook output priority 0
//!         meta l4proto tcp ip daddr != 127.0.0.0/8 ip daddr != OWN_ADDRESS redirect to :PORT
//!     }
//! }
//! ```
//!
//! The `ip6` table leaves out `::1` alone. The rule opens a way and guards nothing: without it a
//! packet has nowhere to go. Attribute numbers are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;

use libc::{NFT_REG_1 as REGISTER, NLM_F_CREATE};

use super::OWN_ADDRESS;
use super::netlink::{Netlink, attribute, message, nested};

const NAME: &[u8] = b"subjail\0";
/// Where the destination address starts in a packet.
const IPV4_DESTINATION: i32 = 16;
const IPV6_DESTINATION: i32 = 24;

/// Sets the rule, and returns the socket that did.
pub(super) fn outbound_tcp(port: u16, has_ipv6: bool) -> io::Result<OwnedFd> {
    let mut batch = vec![batch_mark(libc::NFNL_MSG_BATCH_BEGIN)];
    let own: [&[u8]; 2] = [&[127], &OWN_ADDRESS.octets()];
    batch.extend(table(libc::NFPROTO_IPV4, rule(IPV4_DESTINATION, &own, port)));
    if has_ipv6 {
        let own: [&[u8]; 1] = [&Ipv6Addr::LOCALHOST.octets()];
        batch.extend(table(libc::NFPROTO_IPV6, rule(IPV6_DESTINATION, &own, port)));
    }
    batch.push(batch_mark(libc::NFNL_MSG_BATCH_END));

    let netfilter = Netlink::open(Some(rustix::net::netlink::NETFILTER));
    netfilter
        .and_then(|socket| socket.send(&batch).map(|()| socket.0))
        .map_err(|cause| io::Error::other(format!("the kernel refused nftables NAT: {cause}")))
}

fn batch_mark(kind: i32) -> Vec<u8> {
    // struct nfgenmsg: family, version, subsystem.
    message(kind as u16, 0, &[&[0, 0], &(libc::NFNL_SUBSYS_NFTABLES as u16).to_be_bytes()])
}

fn table(family: i32, rule: Vec<Vec<u8>>) -> [Vec<u8>; 3] {
    let create = |kind: i32, attributes: &[Vec<u8>]| {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
        let table_name = attribute(1, NAME);
        message(kind, NLM_F_CREATE, &[&[family as u8, 0, 0, 0], &table_name, &attributes.concat()])
    };
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, 0)]);
    [
        create(libc::NFT_MSG_NEWTABLE, &[]),
        create(libc::NFT_MSG_NEWCHAIN, &[attribute(3, NAME), hook, attribute(7, b"nat\0")]),
        create(libc::NFT_MSG_NEWRULE, &[attribute(2, NAME), nested(4, &rule)]),
    ]
}

/// Redirects TCP unless the destination, at `offset`, starts with one of the `own` prefixes.
fn rule(offset: i32, own: &[&[u8]], port: u16) -> Vec<Vec<u8>> {
    let mut steps = vec![
        step(b"meta\0", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO)]),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
    ];
    for prefix in own {
        let base = number(2, libc::NFT_PAYLOAD_NETWORK_HEADER);
        let load = [number(1, REGISTER), base, number(3, offset), number(4, prefix.len() as i32)];
        steps.extend([step(b"payload\0", &load), compare(libc::NFT_CMP_NEQ, prefix)]);
    }
    steps.push(step(b"immediate\0", &[number(1, REGISTER), data(2, &port.to_be_bytes())]));
    steps.push(step(b"redir\0", &[number(1, REGISTER)]));
    steps
}

fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    step(b"cmp\0", &[number(1, REGISTER), number(2, operator), data(3, value)])
}

fn step(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}
