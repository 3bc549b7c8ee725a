//! A layer in the store that several runs may lie on.
//!
//! A run pins a layer with a hard link from its own folder to the layer's `pin` file. The link count
//! then says whether anyone needs the layer, and deleting a run lets go of it, even after a crash.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::folder::{Folder, at};
use crate::view::Layer;

pub(crate) const BASES: &str = "bases";
/// Holds the ignored folders of runs that have ended.
pub(crate) const LAYERS: &str = "layers";
const PINS: &str = "pins";

#[derive(Clone, PartialEq)]
pub(crate) struct StoredLayer(pub PathBuf);

impl StoredLayer {
    /// Makes an empty layer in `folder`. Nobody frees it before its first pin, unless it grows old.
    pub fn create(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(folder.join("files")).map(|()| Self(folder))
    }

    /// The stored layer that `path` is part of, if any.
    pub fn holding(store: &Path, path: &Path) -> Option<Self> {
        let within = path.strip_prefix(store).ok()?;
        let (_, depth) =
            [(BASES, 3), (LAYERS, 2)].into_iter().find(|it| within.starts_with(it.0))?;
        Some(Self(store.join(within.iter().take(depth).collect::<PathBuf>())))
    }

    /// The folder that an overlay mounts.
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub fn open(&self) -> io::Result<Layer> {
        Ok(Layer::new(Folder::open(&self.files()).map_err(at(&self.0))?, true))
    }

    /// Keeps the layer as it is for the run in the folder `run`.
    pub fn pin(&self, run: &Path) -> io::Result<()> {
        let link = run.join(PINS).join(self.0.file_name().unwrap_or_default());
        let pin = self.0.join("pin");
        let first_try = fs::hard_link(&pin, &link).or_else(|_| {
            fs::create_dir_all(run.join(PINS)).and_then(|()| fs::hard_link(&pin, &link))
        });
        let linked = match first_try {
            // The run's name for it comes first, so that the layer never looks unused.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                File::create(&link).and_then(|_| fs::hard_link(&link, &pin))
            }
            linked => linked,
        };
        match linked.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::AlreadyExists | io::ErrorKind::TooManyLinks) => Ok(()),
            _ => linked.map_err(at(&self.0)),
        }
    }

    /// `None` until it is pinned for the first time, which is once it is complete.
    pub fn pin_status(&self) -> Option<fs::Metadata> {
        fs::metadata(self.0.join("pin")).ok()
    }

    pub fn is_pinned(&self) -> bool {
        self.pin_status().is_some_and(|pin| pin.nlink() > 1)
    }

    /// The layers in `folder`, which need not exist.
    pub fn all_in(folder: &Path) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| Self(it.path()))
    }
}
