//! The hosts and the patterns in a nested jail's request.

#![no_main]

use std::path::Path;

use subjail_policy::{Host, HostRule, PatternList};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(host) = text.parse::<Host>() {
        assert_eq!(host.to_string().parse().ok(), Some(host));
    }
    assert!(HostRule::parse(text).iter().flatten().all(|rule| rule.pattern.covers(&rule.pattern)));

    let (path, lines) = text.split_once('\n').unwrap_or_default();
    let path: std::path::PathBuf = Path::new("/a").join(path).components().collect();
    let list = PatternList(lines.lines().map(Into::into).collect());
    list.covers(&path, false);
    list.reaches_into(&path);
    if path.parent().is_some() {
        assert!(PatternList(vec![PatternList::escape(&path)]).covers(&path, false));
    }
});
