#![allow(clippy::unwrap_used)]

use super::Filter;

/// What passes of `bytes`, whether it asked anything, and what puts the terminal back.
fn filtered(bytes: &[u8]) -> (String, bool, String) {
    let (mut whole, mut by_bytes) = (Filter::default(), Filter::default());
    let passed = whole.pass(bytes, false);
    let pieces: Vec<_> = bytes.chunks(1).flat_map(|byte| by_bytes.pass(byte, false)).collect();
    assert_eq!(passed, pieces);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (text(passed), whole.changes.has_asked, text(whole.restore()))
}

#[test]
fn drawing_passes_unchanged() {
    for text in [
        "é § ” 😀\r\n\t\x07",
        "\x1b[1;38:5:9mred\x1b[m\x1b[2J\x1b[H\x1b[?25l\x1b[?25h",
        "\x1b]8;;https://example.test\x1b\\link\x1b]8;;\x07",
        "\x1bP0;1q#0~~\x1b\\",
    ] {
        assert_eq!(filtered(text.as_bytes()), (text.into(), false, String::new()));
    }
}

#[test]
fn questions_pass_and_are_noted() {
    for text in
        ["\x1b[6n", "\x1b[>c", "\x1b[?4m", "\x1b[?25;1004h", "\x1b]11;?\x07", "\x1bP$qm\x1b\\"]
    {
        let (passed, has_asked, _) = filtered(text.as_bytes());
        assert_eq!((&*passed, has_asked), (text, true));
    }
}

#[test]
fn no_spelling_reaches_the_clipboard_or_a_lasting_setting() {
    let attempts: &[&[u8]] = &[
        b"\x1b]52;c;eA==\x07",
        b"\x1b]052;c;?\x1b\\",
        b"\x1b\n]5\n2;c;eA==\x07",
        b"\x9d52;c;eA==\x9c",
        b"\xc2\x9d52;c;eA==\xc2\x9c",
        b"\xe0\x82\x9d52;c;eA==\x07",
        b"\x1b]8;;\xc2\x9c\xc2\x9d52;c;eA==\x07",
        b"\x1b]8;;\x1b]52;c;eA==\x07",
        b"\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\",
        b"\x1b]5522;type=write\x1b\\\x1b]1337;Copy=:eA==\x07\x1b_Gt=f;eA==\x1b\\",
        b"\x1b]0;title\x07\x1bktitle\x1b\\\x1b[21t\x1b]11;red\x07\x1b]4;1;red;2;?\x07\x1b]7;file:///\x07",
        b"\x1b[5i\x1b[3g\x1bH\x1b[2h\x1b[?3h\x1b%@\x1b[8;1;1t\x1b[<u\x05",
    ];
    for attempt in attempts {
        let (passed, ..) = filtered(attempt);
        assert!(!passed.contains(|c: char| c.is_control() && !"\n\x07".contains(c)), "{passed:?}");
    }
    assert_eq!(filtered(b"a\x1b]52;c;eA==\x07b\x1b[?3;25l").0, "ab\x1b[?25l");
}

#[test]
fn what_is_left_changed_is_put_back() {
    for (change, reset) in [
        ("\x1b[8m", "\x1b[m"),
        ("\x1b[?7;25l\x1b[?7h", "\x1b[?25h"),
        ("\x1b[?1049h\x1b[>1u\x1b[?1000h", "\x1b[<1u\x1b[?1049l\x1b[?1000l"),
        ("\x1b[8m\x1b7\x1b[m\x1b8", "\x1b[m\x1b(B\x0f"),
        ("\x1b)0\x0e", "\x1b(B\x0f"),
        ("\x1b[2;3r\x1b=", "\x1b7\x1b[r\x1b8\x1b>"),
    ] {
        assert_eq!(filtered(change.as_bytes()).2, reset, "{change:?}");
    }
}
