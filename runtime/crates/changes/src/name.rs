//! Paths as they are stored and sent.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path in JSON: a string, or its bytes if they are not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl Default for Name {
    fn default() -> Self {
        Self::new("")
    }
}

impl Name {
    pub fn new(name: impl AsRef<OsStr>) -> Self {
        let name = name.as_ref();
        name.to_str()
            .map_or_else(|| Self::Bytes(name.as_bytes().into()), |it| Self::Text(it.into()))
    }

    pub fn as_path(&self) -> &Path {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Bytes(bytes) => OsStr::from_bytes(bytes).as_ref(),
        }
    }

    pub fn into_path(self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}
