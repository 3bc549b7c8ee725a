//! A git index, configuration or reftable, which a jail's scratch can hold.

#![no_main]

use subjail_changes::repository::{Config, index, redact_config, redact_reftable};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for hash_bytes in [20, 32] {
        let tracked = index::tracked(|_| Some(bytes), hash_bytes);
        assert!(tracked.iter().all(|path| path.len() < 4096));
    }
    Config::parse(bytes).settings();
    redact_config(bytes);
    redact_reftable(bytes);
});
