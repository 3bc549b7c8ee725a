//! Makes a command's output fit for a snapshot.

use std::collections::HashMap;

use regex::{Captures, Regex};

/// `text` with all that differs from run to run replaced by steady values of the same shape.
pub fn steady(text: &str) -> String {
    let (mut ids, mut random) = (HashMap::new(), fastrand::Rng::with_seed(1));
    let id = Regex::new(r"\b([0-9a-f]{12}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})\b").unwrap();
    let text = id.replace_all(text, |found: &Captures| {
        let fresh =
            || found[0].chars().map(|c| if c == '-' { c } else { random.digit(16) }).collect();
        ids.entry(found[0].to_owned()).or_insert_with(fresh).clone() as String
    });
    let span = Regex::new(r"\b\d+(\.\d+)? ?(ms|s)\b").unwrap();
    span.replace_all(&text, "1s").into_owned()
}
