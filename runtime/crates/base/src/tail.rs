//! Keeps a bounded part of a stream of any length.

use std::collections::VecDeque;
use std::io::{self, Write};

/// The last bytes of a stream and, if asked for, its first ones.
pub struct Tail {
    head: Vec<u8>,
    max_head_bytes: usize,
    tail: VecDeque<u8>,
    max_tail_bytes: usize,
    dropped: usize,
}

impl Tail {
    /// Keeps the last `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        let (head, tail) = Default::default();
        Self { head, max_head_bytes: 0, tail, max_tail_bytes: max_bytes, dropped: 0 }
    }

    /// Keeps `max_bytes` in all, half of them from the start.
    pub fn with_head(max_bytes: usize) -> Self {
        Self { max_head_bytes: max_bytes / 2, ..Self::new(max_bytes / 2) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.max_head_bytes - self.head.len()));
        self.head.extend(first);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.max_tail_bytes);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&rest[excess - from_tail..]);
        self.dropped = self.dropped.saturating_add(excess);
    }

    /// Whether any byte was dropped.
    pub fn is_cut(&self) -> bool {
        self.dropped > 0
    }

    /// What was kept. A line marks the gap between the head and the tail.
    pub fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.is_cut() && !bytes.is_empty() {
            bytes.extend(format!("\n[{} bytes were dropped here]\n", self.dropped).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `text` without its middle, if it is longer than `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> String {
    let mut kept = Tail::with_head(max_bytes);
    kept.push(text.as_bytes());
    kept.text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_the_same_however_the_stream_is_split() {
        for size in 1..=10 {
            let mut kept = [Tail::with_head(6), Tail::new(4)];
            for chunk in b"0123456789".chunks(size) {
                kept.iter_mut().for_each(|kept| kept.push(chunk));
            }
            assert_eq!(kept.map(|it| it.text()), ["012\n[4 bytes were dropped here]\n789", "6789"]);
        }
        assert_eq!(clip("naïve", 6), "naïve");
    }
}
