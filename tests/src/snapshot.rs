//! Makes a command's output fit for a snapshot.

use std::collections::HashMap;

use regex::{Captures, Regex};

/// `text` with the ids of runs and sessions replaced by steady ones of the same shape.
pub fn steady(text: &str) -> String {
    let (mut ids, mut random) = (HashMap::new(), fastrand::Rng::with_seed(1));
    let id = Regex::new(r"\b([0-9a-f]{12}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})\b").unwrap();
    let text = id.replace_all(text, |found: &Captures| {
        let digits = found[0].chars().map(|c| if c == '-' { c } else { random.digit(16) });
        ids.entry(found[0].to_owned()).or_insert_with(|| digits.collect::<String>()).clone()
    });
    text.into_owned()
}
