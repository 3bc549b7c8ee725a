//! What a jail prints on its way to the terminal.

#![no_main]

#[path = "../../runtime/crates/launcher/src/supervise/screen/mod.rs"]
#[allow(dead_code)]
mod screen;

use screen::Filter;

/// `screen` imports this, and `Filter` does not call it.
fn is_in_background(_: &std::fs::File) -> bool {
    false
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut whole, mut by_bytes) = (Filter::default(), Filter::default());
    let passed = whole.pass(bytes, false);
    let pieces: Vec<_> = bytes.chunks(1).flat_map(|byte| by_bytes.pass(byte, false)).collect();
    assert_eq!(passed, pieces);
    assert_eq!(Filter::default().pass(&passed, false), passed);

    for passed in [passed, Filter::default().pass(bytes, true)] {
        let text = String::from_utf8(passed).unwrap();
        assert!(!text.contains(|c| ('\u{80}'..='\u{9f}').contains(&c)));
        for command in text.split("\x1b]").skip(1) {
            let number: String = command.chars().take_while(char::is_ascii_digit).collect();
            assert!(!matches!(number.parse(), Ok(0 | 2 | 52) | Err(_)), "{command:?}");
        }
    }
    whole.restore();
    assert_eq!(whole.restore(), b"");
});
