//! A jail's output, as it is escaped, clipped and redacted.

#![no_main]

#[path = "../../runtime/src/mcp/output/redact.rs"]
#[allow(dead_code)]
mod redact;

use subjail_base::tail::clip;
use subjail_base::text::{inert, is_deceptive, readable};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(!readable(bytes).contains(|c| is_deceptive(c) && !"\t\n".contains(c)));
    let text = String::from_utf8_lossy(bytes);
    assert!(!inert(&text).contains(is_deceptive));
    clip(&text, 16);

    let token = "made-up-token";
    let redactor = redact::Redactor::new([("API_TOKEN".into(), token.into())].into_iter());
    assert!(!redactor.text(text.replace('§', token)).contains(token));
});
