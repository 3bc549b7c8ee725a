//! Settings files, as their secrets are taken out.

#![no_main]

use subjail_base::secrets::{strip, without_logins};

libfuzzer_sys::fuzz_target!(|text: &str| {
    strip("a.toml".as_ref(), text);
    strip("a.xml".as_ref(), text);
    assert!(without_logins(text).len() <= text.len());
});
