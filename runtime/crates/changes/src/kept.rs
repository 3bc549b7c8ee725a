//! The ignored folders that a run wrote, kept as layers that later runs lie on with no copy.

use std::cell::Cell;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::stored::{LAYERS, StoredLayer};
use crate::copy::Copier;
use crate::folder::{Folder, make_folders, split};
use crate::list::stamp::hash;
use crate::node::Node;
use crate::view::{Layer, LayerStack};

/// With more kept layers than this, the small ones on top are made into one.
const FEW_LAYERS: usize = 3;
/// With more than this, the large ones are too.
const MAX_LAYERS: usize = 16;
const SMALL_ENTRIES: usize = 1000;

/// The stored layer that belongs to `origin`, a path in some run's folder.
pub(crate) fn layer_of(store: &Path, origin: &Path) -> StoredLayer {
    let name = hash(origin.as_os_str().as_bytes().iter().copied());
    StoredLayer(store.join(LAYERS).join(format!("{name:016x}")))
}

/// Moves `folders` out of the scratch `upper`, which stands for `top`, into a layer of their own.
pub(crate) fn move_out(
    store: &Path,
    upper: &Path,
    top: &Path,
    folders: &[&Path],
) -> io::Result<()> {
    let source = Folder::open(upper)?;
    let layer = StoredLayer::create(layer_of(store, upper).0)?;
    layer.pin(split(upper).0)?;
    let target = Folder::open(&layer.files())?;
    for (folder, name) in folders.iter().filter_map(|it| it.strip_prefix(top).ok()).map(split) {
        let inner = make_folders(&target, folder)?;
        for above in folder.ancestors() {
            let mode = crate::folder::Status::of(source.folder(above)?)?.mode;
            target.folder(above)?.set_mode(mode)?;
        }
        source.folder(folder)?.rename(name, &inner, name)?;
    }
    Ok(())
}

/// Keeps a chain of runs from piling up `layers`, which are topmost first and will lie on
/// `beneath`. Hard links to those on top go into `spare`, which then takes their place.
pub(crate) fn fold(
    layers: &mut Vec<StoredLayer>,
    beneath: &LayerStack,
    spare: StoredLayer,
) -> io::Result<()> {
    if layers.len() <= FEW_LAYERS {
        return Ok(());
    }
    let top = &beneath.path;
    let open = layers.iter().map(StoredLayer::open).collect::<io::Result<Vec<_>>>()?;
    let is_folded = |layer: &&Layer| layers.len() > MAX_LAYERS || is_small(top, layer);
    let count = open.iter().take_while(is_folded).count();
    if count < 2 {
        return Ok(());
    }
    let (view, rest) =
        (LayerStack::partial(top, &open[..count]), LayerStack::partial(top, &open[count..]));
    let sealed = view.clone();
    // In a folder that only one layer has, an overlay would list a whiteout as an entry.
    let hides_something = |path: &Path| {
        let has = |stack: &LayerStack| stack.find(path).is_ok_and(|found| found.node.exists());
        (has(&rest) || has(beneath)) && sealed.place(split(path).0).is_ok_and(|it| !it.is_sealed)
    };
    let wants = |path: &Path, node: &Node| node.exists() || hides_something(path);
    let spare = StoredLayer::create(spare.0)?;
    let mut copier = Copier { keeps_marks: true, wants: &wants, room: u64::MAX };
    copier.copy(&view, top, Some(&Folder::open(&spare.files())?))?;
    layers.splice(..count, [spare]);
    Ok(())
}

fn is_small(top: &Path, layer: &Layer) -> bool {
    let seen = Cell::new(0);
    let wants = |_: &Path, _: &Node| seen.replace(seen.get() + 1) < SMALL_ENTRIES;
    let view = LayerStack::partial(top, std::slice::from_ref(layer));
    let counted =
        Copier { keeps_marks: true, wants: &wants, room: u64::MAX }.copy(&view, top, None);
    counted.is_ok() && seen.get() <= SMALL_ENTRIES
}
