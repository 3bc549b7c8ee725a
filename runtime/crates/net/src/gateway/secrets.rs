//! Keeps a provider that echoes a credential from handing it to the jail.

use bytes::Bytes;
use hyper::header::HeaderValue;
use memchr::memmem;

const MASK: &[u8] = b"[redacted]";
/// Local providers take placeholder keys such as `ollama`, which a model may well write too.
const MIN_BYTES_IN_OUTPUT: usize = 20;
const MIN_BYTES: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // `Bearer KEY` may come back as the key alone, and as some JSON encoders write it.
        let secret = secret.trim().rsplit(' ').next().unwrap_or_default();
        self.0.push(secret.into());
        if secret.contains('/') {
            self.0.push(secret.replace('/', "\\/").into());
        }
    }

    /// For what the provider says itself: errors and headers.
    pub fn scrub(&self, bytes: Bytes) -> Bytes {
        self.mask(bytes, MIN_BYTES)
    }

    /// For what may be the model's words.
    pub fn scrub_output(&self, bytes: Bytes) -> Bytes {
        self.mask(bytes, MIN_BYTES_IN_OUTPUT)
    }

    pub fn scrub_header(&self, value: &mut HeaderValue) {
        let scrubbed = self.scrub(Bytes::copy_from_slice(value.as_bytes()));
        *value = HeaderValue::from_maybe_shared(scrubbed).unwrap_or(HeaderValue::from_static(""));
    }

    fn mask(&self, bytes: Bytes, min_bytes: usize) -> Bytes {
        self.0.iter().filter(|secret| secret.len() >= min_bytes).fold(bytes, |bytes, secret| {
            let (mut masked, mut copied) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, secret) {
                masked.extend([&bytes[copied..start], MASK].concat());
                copied = start + secret.len();
            }
            if copied == 0 { bytes } else { [&masked, &bytes[copied..]].concat().into() }
        })
    }
}
