//! Blanks a token where a reply echoes it. Lengths stay, so `Content-Length` still holds.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::{Bytes, BytesMut};
use memchr::memmem::Finder;

/// A shorter piece of base64 would turn up in downloads by chance.
const MIN_ENCODED_BYTES: usize = 8;

pub(super) struct Mask(Vec<Finder<'static>>);

impl Mask {
    pub fn new<'a>(tokens: impl IntoIterator<Item = &'a String>) -> Self {
        let spellings: BTreeSet<_> = tokens.into_iter().flat_map(|it| spellings(it)).collect();
        Self(spellings.iter().map(|spelling| Finder::new(spelling).into_owned()).collect())
    }

    pub fn apply(&self, bytes: Bytes) -> Bytes {
        let mut masked: Option<BytesMut> = None;
        for finder in &self.0 {
            for start in finder.find_iter(&bytes) {
                let copy = masked.get_or_insert_with(|| BytesMut::from(&bytes[..]));
                copy[start..][..finder.needle().len()].fill(b'*');
            }
        }
        masked.map_or(bytes, BytesMut::freeze)
    }

    /// Masks the next `chunk` of a stream. An end that could be the start of a token is kept in
    /// `held` until the next call; all else goes on at once, so that events are not delayed.
    pub fn apply_to_chunk(&self, held: &mut Bytes, chunk: Bytes) -> Bytes {
        let joined = if held.is_empty() { chunk } else { [&held[..], &chunk].concat().into() };
        let mut masked = self.apply(joined);
        let begun = |finder: &Finder| {
            let needle = finder.needle();
            (1..needle.len()).rev().find(|&length| masked.ends_with(&needle[..length]))
        };
        let unfinished = self.0.iter().filter_map(begun).max().unwrap_or(0);
        *held = masked.split_off(masked.len() - unfinished);
        masked
    }
}

/// The token as it is, in JSON, in a URL, and at each of its three alignments within base64.
fn spellings(token: &str) -> impl Iterator<Item = String> {
    let in_base64 = |skipped: usize| {
        let rest = token.as_bytes().get(skipped..)?;
        let encoded = BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]);
        (encoded.len() >= MIN_ENCODED_BYTES).then_some(encoded)
    };
    let in_url = url::form_urlencoded::byte_serialize(token.as_bytes()).collect();
    [token.to_owned(), token.replace('/', "\\/"), in_url]
        .into_iter()
        .chain((0..3).filter_map(in_base64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_masked_however_the_stream_is_cut() {
        let mask = Mask::new([&"made-up/made-token".to_owned()]);
        let reply = b"made-made-up/made-token and made-up\\/made-token, made-up";
        for size in 1..=reply.len() {
            let (mut held, mut seen) = (Bytes::new(), Vec::new());
            for chunk in reply.chunks(size) {
                seen.extend(mask.apply_to_chunk(&mut held, Bytes::copy_from_slice(chunk)));
            }
            seen.extend(held);
            assert_eq!(seen, b"made-****************** and *******************, made-up");
        }
    }
}
