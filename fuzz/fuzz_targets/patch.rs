//! A file before and after a jail's edit.

#![no_main]

use subjail_base::text::is_deceptive;
use subjail_changes::entry::Entry;
use subjail_changes::node::{Content, Node};
use subjail_changes::patch::{Printer, with_hunks};

libfuzzer_sys::fuzz_target!(|sides: (&[u8], &[u8])| {
    let [before, after] =
        [sides.0, sides.1].map(|it| Node::File(0o644, Content::Memory(it.into())));
    let entries = [Entry::new("/file".into(), before.clone(), after.clone())];
    let mut text = Vec::new();
    let mut printer =
        Printer { out: &mut text, top: "/".as_ref(), is_readable: true, is_sha256: false };
    printer.patch(&entries).unwrap();
    for file in printer.split(&entries).unwrap().iter().filter(|file| !file.hunks.is_empty()) {
        let with = |chosen: Vec<_>| with_hunks(&before, &after, &chosen).unwrap().unwrap();
        assert!(with(Vec::new()).same(&before).unwrap());
        assert!(with((0..file.hunks.len()).collect()).same(&after).unwrap());
    }
    assert!(!String::from_utf8(text).unwrap().contains(|c| is_deceptive(c) && !"\t\n".contains(c)));
});
