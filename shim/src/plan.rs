//! Everything that the shim is told.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::network;

/// Whose network a jail has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// A namespace of its own.
    Own,
    /// The host's.
    Hosts,
}

/// One jail, as plain data. Paths are `OsString`s because they need not be UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Carried out in order, after those that were sent ahead.
    pub steps: Vec<Step>,
    /// The size of the one tmpfs that holds the root and the [`Place::StagingTmpfs`] paths.
    pub tmpfs_bytes: u64,
    /// Landlock's rules. The whole root is readable; nothing else is allowed unless listed.
    pub grants: Vec<(OsString, Grant)>,
    /// Where to listen for the launcher, inside the jail.
    pub listener: OsString,
    /// For a jail with a network of its own.
    pub network: network::Plan,
    /// The cgroup to start the command in. The jail removes the one above it as it ends.
    pub cgroup: Option<OsString>,
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    /// With `None`, the launcher's.
    pub umask: Option<u32>,
    /// Standard input, output and error.
    pub streams: [Stream; 3],
    pub max_processes: Option<u64>,
    /// The soft limit that the caller had, since a launcher raises its own.
    pub max_open_files: Option<u64>,
    /// PID 1 keeps this itself, so that it holds while the launcher is suspended.
    pub timeout: Option<Duration>,
}

/// An index into the descriptors that travel with the same message.
pub type Descriptor = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Null,
    Passed(Descriptor),
    /// The jail's own terminal, which starts with the settings and size of this one.
    Terminal(Descriptor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grant {
    Everything,
    /// Writing to files and devices that exist.
    WriteExisting,
    /// Connecting to Unix sockets.
    Connect,
}

/// A path that is opened with no symlink followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Host(OsString),
    /// In the tmpfs where mounts are prepared. The jail sees it only through binds.
    StagingTmpfs(OsString),
    Jail(OsString),
}

impl Place {
    pub fn host(path: impl AsRef<Path>) -> Self {
        Self::Host(path.as_ref().into())
    }

    pub fn staging_tmpfs(path: impl AsRef<Path>) -> Self {
        Self::StagingTmpfs(path.as_ref().into())
    }

    pub fn jail(path: impl AsRef<Path>) -> Self {
        Self::Jail(path.as_ref().into())
    }

    pub fn path(&self) -> &Path {
        let (Self::Host(path) | Self::StagingTmpfs(path) | Self::Jail(path)) = self;
        Path::new(path)
    }
}

/// One step in building the root. A target that is missing is created, with the folders above it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Folder {
        at: Place,
        mode: u32,
    },
    File {
        at: Place,
        content: Vec<u8>,
    },
    /// A file of the jail's own, with the content of the one at `from`.
    Copy {
        from: Place,
        at: Place,
    },
    /// A symlink, unless something is there already.
    Link {
        at: Place,
        target: OsString,
    },
    /// Binds `from` with all the mounts beneath it.
    Bind {
        from: Place,
        to: Place,
        access: Access,
    },
    /// Binds the folder `from` over the folder `at`, if both are there.
    BindIfPresent {
        from: Place,
        at: Place,
    },
    /// Attaches a tree of mounts that the launcher made.
    Attach {
        tree: Descriptor,
        to: Place,
    },
    Overlay(Overlay),
    /// Binds `from` read-only over whatever is at `at`, if anything is. They may be the same place.
    Shadow {
        from: Place,
        at: Place,
    },
    /// Puts an empty, unreadable entry over whatever is at this place, if anything is.
    Cover(Place),
    Proc {
        to: Place,
        access: Access,
    },
    /// A fresh `devpts`.
    Terminals(Place),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    /// A device that works, but whose owner and mode cannot be changed.
    Device,
    /// As the source has it.
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    /// Topmost first.
    pub lower: Vec<Place>,
    /// The upper and work folders. Without them the overlay is read-only.
    pub scratch: Option<(Place, Place)>,
    pub masks: Vec<Mask>,
    pub to: Place,
}

/// An entry of an overlay's lower layers that the jail must not see as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask {
    /// Relative to the overlay's top.
    pub path: OsString,
    /// What the file holds instead. With `None`, it is not there at all.
    pub content: Option<Vec<u8>>,
}
