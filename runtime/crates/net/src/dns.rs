//! The jail's resolver. It answers a granted name with a stand-in address, and no other name.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use subjail_base::DenialKind;
use subjail_policy::{Host, Reach};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::dial::Unreachable;
use super::grants::{flag_for, reach_on_any_port};
use super::outside;
use super::relay::Relay;
use super::resolver_files::HOSTNAME;

const MAX_LOOKUPS: usize = 128;
const TTL_SECONDS: u32 = 60;

pub(super) fn serve(relay: Arc<Relay>, socket: std::net::UdpSocket) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let socket = Arc::new(UdpSocket::from_std(socket)?);
    let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS));
    relay.scope.clone().spawn(async move {
        let mut packet = [0; 1500];
        while let Ok(slot) = lookups.clone().acquire_owned().await {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            let Ok(request) = Message::from_vec(&packet[..length]) else { continue };
            let (relay, socket) = (relay.clone(), socket.clone());
            relay.scope.clone().spawn(async move {
                if let Some(reply) = reply_to(&relay, request).await {
                    socket.send_to(&reply, client).await.ok();
                }
                drop(slot);
            });
        }
    });
    Ok(())
}

async fn reply_to(relay: &Relay, request: Message) -> Option<Vec<u8>> {
    let asked = request.metadata;
    let query = request.queries.into_iter().next();
    let query = query.filter(|_| asked.message_type == MessageType::Query)?;
    let mut reply = Message::response(asked.id, asked.op_code);
    reply.metadata.recursion_desired = asked.recursion_desired;
    reply.metadata.recursion_available = true;
    match answer(relay, &query).await {
        Ok(data) => {
            let record = |data| Record::from_rdata(query.name.clone(), TTL_SECONDS, data);
            reply.answers.extend(data.map(record));
        }
        Err(code) => reply.metadata.response_code = code,
    }
    reply.queries.push(query);
    reply.to_vec().ok()
}

async fn answer(relay: &Relay, query: &Query) -> Result<Option<RData>, ResponseCode> {
    let host = match query.name.to_ascii().parse() {
        Ok(Host::Name(name)) if name == HOSTNAME => Host::Address(Ipv4Addr::LOCALHOST.into()),
        // Reverse look-ups are a side effect of other work, and not worth a denial.
        Ok(Host::Name(name)) if !name.ends_with("-addr.arpa") && !name.ends_with("ip6.arpa") => {
            Host::Name(name)
        }
        _ => return Err(ResponseCode::NXDomain),
    };
    if host.is_loopback() {
        return Ok(match query.query_type {
            RecordType::A => Some(RData::A(Ipv4Addr::LOCALHOST.into())),
            RecordType::AAAA => Some(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
            _ => None,
        });
    }
    let refuse = || {
        relay.scope.deny(DenialKind::Network, &host, Some(flag_for(&host, 443)));
        Err(ResponseCode::NXDomain)
    };
    let reach = reach_on_any_port(&relay.network, &host);
    if reach == Reach::Denied {
        let refusal = refuse();
        if !relay.reveals_ports {
            return refusal;
        }
        let address =
            relay.stand_ins.address_for(&host).filter(|_| query.query_type == RecordType::A);
        return Ok(address.map(|address| RData::A(address.into())));
    }
    if query.query_type != RecordType::A {
        return Ok(None);
    }
    match outside::check_name(&host, reach).await {
        Ok(()) => match relay.stand_ins.address_for(&host) {
            Some(address) => Ok(Some(RData::A(address.into()))),
            None => Err(ResponseCode::ServFail),
        },
        Err(Unreachable::Inward) => refuse(),
        Err(Unreachable::NoSuchHost) => Err(ResponseCode::NXDomain),
        Err(_) => Err(ResponseCode::ServFail),
    }
}
