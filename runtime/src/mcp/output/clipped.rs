//! Bounds a text by dropping its middle.

use std::collections::VecDeque;
use std::io::{self, Write};

/// The start and the end of a stream of any length.
pub(crate) struct Clipped {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The most that each of the two holds.
    half: usize,
    dropped: usize,
}

impl Default for Clipped {
    fn default() -> Self {
        Self::new(8 << 20)
    }
}

impl Clipped {
    fn new(max_bytes: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), half: max_bytes / 2, dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(first);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.half);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&rest[excess - from_tail..]);
        self.dropped += excess;
    }

    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes were dropped here]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

impl Write for Clipped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `text` without its middle, if it is longer than `max_bytes`.
pub(crate) fn clip(text: &str, max_bytes: usize) -> String {
    let mut clipped = Clipped::new(max_bytes);
    clipped.push(text.as_bytes());
    clipped.into_text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_are_the_same_however_the_stream_is_split() {
        for size in 1..=10 {
            let mut clipped = Clipped::new(6);
            b"0123456789".chunks(size).for_each(|chunk| clipped.push(chunk));
            assert_eq!(clipped.into_text(), "012\n[4 bytes were dropped here]\n789");
        }
        assert_eq!(clip("naïve", 6), "naïve");
    }
}
