//! Git LFS. A commit holds only a pointer to a large file; its content lies in the git folder, in
//! a file that is named after its SHA-256.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::folder::{Folder, if_present, split};
use crate::node::{Content, Node};
use crate::view::MergedFs;

const POINTER_START: &str = "version https://git-lfs.github.com/spec/v1\n";
const MAX_POINTER_BYTES: u64 = 1024;
const OBJECTS: &str = "lfs/objects";

/// The hash of `prefix` and `content`, in hexadecimal.
pub(crate) fn digest<Hash: Digest>(prefix: &str, content: &Content) -> io::Result<String> {
    let mut hasher = Hash::new_with_prefix(prefix);
    for chunk in content.reader()? {
        hasher.update(chunk?);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(crate) fn is_pointer(bytes: &[u8]) -> bool {
    bytes.len() as u64 <= MAX_POINTER_BYTES && bytes.starts_with(POINTER_START.as_bytes())
}

/// The id of `content`, and the pointer that git stores for it. `None` for an empty file and for a
/// pointer, which git stores as they are.
pub(crate) fn pointer(content: &Content) -> io::Result<Option<(String, Content)>> {
    let size = content.size();
    if size == 0 || size <= MAX_POINTER_BYTES && content.bytes()?.is_some_and(|it| is_pointer(&it))
    {
        return Ok(None);
    }
    let id = digest::<Sha256>("", content)?;
    let text = format!("{POINTER_START}oid sha256:{id}\nsize {size}\n");
    Ok(Some((id, Content::Memory(text.into_bytes().into()))))
}

/// Where the object `id` lies, from the top of a git folder.
pub(crate) fn object_path(id: &str) -> PathBuf {
    let part = |range| id.get(range).unwrap_or_default();
    Path::new(OBJECTS).join(part(0..2)).join(part(2..4)).join(id)
}

/// The name under which a run's folder keeps the object `id`.
pub(crate) fn kept_name(id: &str) -> String {
    format!("lfs-{id}")
}

/// Keeps `content` in `folder` as the object `id`.
pub(crate) fn keep(id: &str, content: &Content, folder: &Path) -> io::Result<()> {
    put(content, &folder.join(kept_name(id)))
}

/// Keeps each object that `written` shows in `repository`, and returns their ids. One whose content
/// does not fit its name is skipped, so a child cannot plant other content for a known pointer.
pub(crate) fn keep_all(
    written: &MergedFs,
    repository: &Path,
    folder: &Path,
) -> io::Result<Vec<String>> {
    let (mut ids, mut pending) = (Vec::new(), vec![(repository.join(OBJECTS), 0)]);
    while let Some((path, depth)) = pending.pop() {
        match written.node(&path)? {
            Node::Folder(_) if depth < 3 => {
                pending.extend(written.names(&path)?.iter().map(|it| (path.join(it), depth + 1)));
            }
            Node::File(_, content) => {
                let id = digest::<Sha256>("", &content)?;
                if path == repository.join(object_path(&id)) {
                    keep(&id, &content, folder)?;
                    ids.push(id);
                } else {
                    log::debug!("`{}` is not the LFS object that it claims to be", path.display());
                }
            }
            _ => {}
        }
    }
    Ok(ids)
}

/// Gives the host's `repository` the object `id`, which `folder` keeps.
pub(crate) fn deliver(id: &str, folder: &Path, repository: &Path) -> io::Result<()> {
    let kept = MergedFs(vec![crate::view::LayerStack::live(folder, Folder::open(folder)?)]);
    let content = kept.node(&folder.join(kept_name(id)))?.content();
    put(&content.ok_or(io::ErrorKind::NotFound)?, &repository.join(object_path(id)))
}

/// Writes `path` whole or not at all, unless it exists.
fn put(content: &Content, path: &Path) -> io::Result<()> {
    if if_present(path.symlink_metadata())?.is_some() {
        return Ok(());
    }
    let (folder, _) = split(path);
    std::fs::create_dir_all(folder)?;
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    content.write_to(draft.as_file())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
