//! Takes the logins out of a reftable, which keeps its reflog in compressed blocks after its refs.
//!
//! Git describes the format in `Documentation/technical/reftable`.

use std::io::{Read, Write};

use flate2::{Compression, Crc, bufread::ZlibDecoder, write::ZlibEncoder};

use super::config::push_without_logins;
use super::index::varint;

const LOG_BLOCK: u8 = b'g';
/// A block's type and its length.
const BLOCK_HEAD_BYTES: usize = 4;
/// The footer repeats the header, and then has three positions that concern the refs.
const REF_POSITIONS_BYTES: usize = 24;
/// After those come the positions of the log and of its index, and a checksum.
const FOOTER_TAIL_BYTES: usize = 20;

/// `table` without the logins in its reflog, if it has any and git could read it.
pub fn redact_reftable(table: &[u8]) -> Option<Vec<u8>> {
    let (header_bytes, hash_bytes) = match table.strip_prefix(b"REFT")?.first()? {
        1 => (24, 20),
        _ => (28, if table.get(24..28)? == b"s256" { 32 } else { 20 }),
    };
    let (rest, tail) = table.split_last_chunk::<FOOTER_TAIL_BYTES>()?;
    let footer_at = rest.len().checked_sub(header_bytes + REF_POSITIONS_BYTES)?;
    let (body, footer) = rest.split_at(footer_at);
    let log_position = *tail.first_chunk()?;
    let log_at = usize::try_from(u64::from_be_bytes(log_position)).ok()?;

    // A table with no refs starts with its log, and that block's offsets count the header.
    let mut lead = if log_at == 0 { header_bytes } else { 0 };
    let (refs, mut log) = body.split_at_checked(log_at + lead)?;
    let (mut redacted, mut has_logins) = (refs.to_vec(), false);
    while let Some((&[LOG_BLOCK, high, middle, low], deflated)) = log.split_first_chunk() {
        let (mut decoder, mut block) = (ZlibDecoder::new(deflated), Vec::new());
        let length = u32::from_be_bytes([0, high, middle, low]);
        decoder.by_ref().take(length.into()).read_to_end(&mut block).ok()?;
        let after = decoder.into_inner();
        match redact_records(&block, hash_bytes) {
            Some(records) => {
                has_logins = true;
                push_block(records, lead, &mut redacted)?;
            }
            None => redacted.extend(log.get(..log.len() - after.len())?),
        }
        (log, lead) = (after, 0);
    }

    // The blocks have moved, so the log's index goes. Git then reads them in order.
    let footer = [footer, &log_position, &[0; 8]].concat();
    let mut checksum = Crc::new();
    checksum.update(&footer);
    redacted.extend(footer.into_iter().chain(checksum.sum().to_be_bytes()));
    has_logins.then_some(redacted)
}

/// The records of an inflated `block` without their logins, if they have any.
fn redact_records(block: &[u8], hash_bytes: usize) -> Option<Vec<u8>> {
    memchr::memmem::find(block, b"://")?;
    let (rest, restarts) = block.split_last_chunk()?;
    let restart_bytes = 3 * usize::from(u16::from_be_bytes(*restarts));
    let records = rest.get(..rest.len().checked_sub(restart_bytes)?)?;
    let (mut unread, mut redacted) = (records, Vec::new());
    while !unread.is_empty() {
        let record = unread;
        let has_message = skip_to_message(&mut unread, hash_bytes)?;
        redacted.extend(record.get(..record.len() - unread.len())?);
        if has_message {
            let mut message = Vec::new();
            push_without_logins(string(&mut unread)?, &mut message);
            push_varint(message.len(), &mut redacted);
            redacted.extend(message);
        }
    }
    (redacted != records).then_some(redacted)
}

/// Returns whether the record has a message. One that deletes an entry is only a key.
fn skip_to_message(record: &mut &[u8], hash_bytes: usize) -> Option<bool> {
    let (_shared_key_bytes, key_and_type) = (varint(record)?, varint(record)?);
    record.split_off(..key_and_type >> 3)?;
    if key_and_type & 7 == 0 {
        return Some(false);
    }
    let _ids = record.split_off(..2 * hash_bytes)?;
    let (_name, _email, _time) = (string(record)?, string(record)?, varint(record)?);
    let _zone = record.split_off(..2)?;
    Some(true)
}

fn string<'a>(source: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(source)?;
    source.split_off(..length)
}

/// Restart points only speed up a search, so the block gets the one that it must have.
fn push_block(mut records: Vec<u8>, lead: usize, table: &mut Vec<u8>) -> Option<()> {
    let first = lead + BLOCK_HEAD_BYTES;
    records.extend(uint24(first)?.into_iter().chain(1u16.to_be_bytes()));
    table.extend([LOG_BLOCK].into_iter().chain(uint24(first + records.len())?));
    let mut encoder = ZlibEncoder::new(table, Compression::fast());
    encoder.write_all(&records).and_then(|()| encoder.try_finish()).ok()
}

fn uint24(value: usize) -> Option<[u8; 3]> {
    let [0, bytes @ ..] = u32::try_from(value).ok()?.to_be_bytes() else { return None };
    Some(bytes)
}

fn push_varint(value: usize, out: &mut Vec<u8>) {
    let higher = |value: &usize| (value >> 7).checked_sub(1);
    let mut groups: Vec<_> = std::iter::successors(Some(value), higher).collect();
    while let Some(group) = groups.pop() {
        out.push(group as u8 & 0x7f | if groups.is_empty() { 0 } else { 0x80 });
    }
}
