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
//! The `ip6` table leaves out `::1` alone. The rule is no guard: without it, a packet has nowhere
//! to go.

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

// Attribute types from `linux/netfilter/nf_tables.h`, which the `libc` crate lacks.
const NFTA_TABLE_NAME: u16 = 1;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_META_DREG: u16 = 1;
const NFTA_META_KEY: u16 = 2;
const NFTA_PAYLOAD_DREG: u16 = 1;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFTA_CMP_SREG: u16 = 1;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_IMMEDIATE_DREG: u16 = 1;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;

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
        message(kind, NLM_F_CREATE, &[&[family as u8, 0, 0, 0], &attributes.concat()])
    };
    let hook = [number(NFTA_HOOK_HOOKNUM, libc::NF_INET_LOCAL_OUT), number(NFTA_HOOK_PRIORITY, 0)];
    let chain = [
        attribute(NFTA_CHAIN_TABLE, NAME),
        attribute(NFTA_CHAIN_NAME, NAME),
        nested(NFTA_CHAIN_HOOK, &hook),
        attribute(NFTA_CHAIN_TYPE, b"nat\0"),
    ];
    let rule = [
        attribute(NFTA_RULE_TABLE, NAME),
        attribute(NFTA_RULE_CHAIN, NAME),
        nested(NFTA_RULE_EXPRESSIONS, &rule),
    ];
    [
        create(libc::NFT_MSG_NEWTABLE, &[attribute(NFTA_TABLE_NAME, NAME)]),
        create(libc::NFT_MSG_NEWCHAIN, &chain),
        create(libc::NFT_MSG_NEWRULE, &rule),
    ]
}

/// Redirects TCP unless the destination, at `offset`, starts with one of the `own` prefixes.
fn rule(offset: i32, own: &[&[u8]], port: u16) -> Vec<Vec<u8>> {
    let protocol =
        [number(NFTA_META_DREG, REGISTER), number(NFTA_META_KEY, libc::NFT_META_L4PROTO)];
    let mut rule = vec![
        expression(b"meta\0", &protocol),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
    ];
    for prefix in own {
        let destination = [
            number(NFTA_PAYLOAD_DREG, REGISTER),
            number(NFTA_PAYLOAD_BASE, libc::NFT_PAYLOAD_NETWORK_HEADER),
            number(NFTA_PAYLOAD_OFFSET, offset),
            number(NFTA_PAYLOAD_LEN, prefix.len() as i32),
        ];
        rule.extend([expression(b"payload\0", &destination), compare(libc::NFT_CMP_NEQ, prefix)]);
    }
    let port =
        [number(NFTA_IMMEDIATE_DREG, REGISTER), data(NFTA_IMMEDIATE_DATA, &port.to_be_bytes())];
    rule.push(expression(b"immediate\0", &port));
    rule.push(expression(b"redir\0", &[number(NFTA_REDIR_REG_PROTO_MIN, REGISTER)]));
    rule
}

fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    let (register, operator) = (number(NFTA_CMP_SREG, REGISTER), number(NFTA_CMP_OP, operator));
    expression(b"cmp\0", &[register, operator, data(NFTA_CMP_DATA, value)])
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(NFTA_LIST_ELEM, &[attribute(NFTA_EXPR_NAME, name), nested(NFTA_EXPR_DATA, attributes)])
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(NFTA_DATA_VALUE, value)])
}
