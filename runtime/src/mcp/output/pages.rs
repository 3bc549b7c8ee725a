//! Long texts, kept in unnamed files so that they take no memory and end with the server.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};

use crate::mcp::records::Owner;

/// About 4,000 tokens, which clients pass on to their models whole.
pub(crate) const PAGE_BYTES: usize = 16_000;
const MAX_TEXTS: usize = 64;

pub(crate) struct Pages {
    folder: PathBuf,
    texts: Mutex<VecDeque<Text>>,
}

struct Text {
    id: String,
    owner: Owner,
    file: File,
    bytes: usize,
}

/// Where the part that was left out begins.
#[derive(Serialize)]
pub(crate) struct Rest {
    id: String,
    offset: usize,
    total_bytes: usize,
}

#[derive(Serialize)]
pub(crate) struct Page {
    text: String,
    /// `None` at the end.
    next_offset: Option<usize>,
    total_bytes: usize,
}

impl Pages {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, texts: Mutex::default() }
    }

    /// The start and the end of a text that is longer than `room`, and how to read the rest.
    pub fn shorten(&self, owner: &Owner, text: String, room: usize) -> (String, Option<Rest>) {
        if text.len() <= room {
            return (text, None);
        }
        let offset = text.floor_char_boundary(room / 2);
        let end = text.ceil_char_boundary(text.len() - room / 2);
        let kept = self.keep(owner, &text);
        let advice = match &kept {
            Ok(id) => format!("call read_output with id \"{id}\" and offset {offset}"),
            Err(cause) => format!("the store cannot keep them: {cause}"),
        };
        let (start, left_out) = (&text[..offset], end - offset);
        let shown = format!("{start}\n[shortened by {left_out} bytes: {advice}]\n{}", &text[end..]);
        (shown, kept.ok().map(|id| Rest { id, offset, total_bytes: text.len() }))
    }

    /// Returns the text's id.
    fn keep(&self, owner: &Owner, text: &str) -> io::Result<String> {
        let id = format!("out-{:08x}", fastrand::u32(..));
        let mut file = tempfile::tempfile_in(&self.folder)?;
        file.write_all(text.as_bytes())?;
        let mut texts = lock(&self.texts);
        texts.truncate(MAX_TEXTS - 1);
        texts.push_front(Text { id: id.clone(), owner: owner.clone(), file, bytes: text.len() });
        Ok(id)
    }

    pub fn read(&self, owner: &Owner, id: &str, offset: usize) -> Result<Page> {
        let texts = lock(&self.texts);
        let Some(text) = texts.iter().find(|text| text.id == id && text.owner == *owner) else {
            return Err(Error::bad_input(
                format!("there is no output `{id}`; the latest {MAX_TEXTS} are kept"),
                "take the id from a result's `shortened`, or make that call again",
            ));
        };
        let left = text.bytes.checked_sub(offset).ok_or_else(|| {
            Error::bad_input(format!("`{id}` has {} bytes", text.bytes), "use a lower `offset`")
        })?;
        let mut bytes = vec![0; left.min(PAGE_BYTES)];
        text.file.read_exact_at(&mut bytes, offset as u64).cannot("read the output")?;
        // A character that the page's end cuts through belongs to the next page.
        let cut = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        bytes.truncate(bytes.len() - if left > PAGE_BYTES { cut } else { 0 });
        Ok(Page {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            next_offset: Some(offset + bytes.len()).filter(|&next| next < text.bytes),
            total_bytes: text.bytes,
        })
    }
}
