//! A clean copy of a repository that a child could write to.
//!
//! A repository's configuration, hooks and alternates can make git run programs or read other
//! folders. The host's git therefore works on this copy, which has only the refs and the objects.

use std::fs;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{PACK_EXTENSIONS, pack_check};
use crate::copy::{Copier, place_leaf};
use crate::folder::{Folder, if_present, split};
use crate::git::{Git, memory_file};
use crate::node::Node;
use crate::repository::Config;
use crate::view::MergedFs;

pub(super) struct Quarantine {
    folder: TempDir,
    /// The git folder that holds the real repository's objects and refs.
    pub repository: PathBuf,
    /// The formats of its objects and refs, and nothing else.
    config: String,
}

impl Quarantine {
    /// Makes an empty quarantine in the folder `run`, with the formats that `repository` has on `disk`.
    pub fn new(run: &Path, disk: &MergedFs, repository: &Path) -> io::Result<Self> {
        let theirs = Config::parse(&disk.read(&repository.join("config")));
        let mut config =
            "[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\n".to_owned();
        for (key, value) in [("objectformat", "sha256"), ("refstorage", "reftable")] {
            if theirs.is(&format!("extensions.{key}"), value) {
                config += &format!("{key} = {value}\n");
            }
        }
        let folder = tempfile::Builder::new().prefix("draft-").tempdir_in(run)?;
        fs::create_dir(folder.path().join("objects"))?;
        Ok(Self { folder, repository: repository.to_owned(), config })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Copies the objects that `disk` shows, and borrows the host's if the repository is there.
    pub fn gather_objects(&self, disk: &MergedFs, is_on_host: bool) -> io::Result<()> {
        let (source, target) = (self.repository.join("objects"), self.path().join("objects"));
        let name = source.as_os_str().as_bytes();
        let borrows = is_on_host && Folder::open(&source).is_ok() && !name.contains(&b'\n');
        let is_object = |path: &Path| {
            path.extension().is_some_and(|own| PACK_EXTENSIONS.iter().any(|it| own == *it))
                || split(path).1.as_bytes().iter().all(u8::is_ascii_hexdigit)
        };
        copy_files(disk, &source, &target, &|it| is_object(it) && !(borrows && it.exists()))?;
        fs::create_dir_all(target.join("info"))?;
        if borrows {
            fs::write(target.join("info/alternates"), name)?;
        }
        Ok(())
    }

    /// Makes the git folder `name`, with the refs that `disk` shows to the worktree whose `HEAD` is
    /// in `own`.
    pub fn git(&self, name: &str, disk: &MergedFs, own: &Path) -> io::Result<Git> {
        let (source, common) = (&self.repository, self.path().join(name));
        copy_files(disk, &source.join("refs"), &common.join("refs"), &|_| true)?;
        copy_tables(disk, source, &common)?;
        copy_named(disk, source, &common, &["packed-refs", "shallow", "logs/refs/stash"])?;
        fs::write(common.join("config"), &self.config)?;
        let worktree = if own == source { common } else { common.join("linked") };
        if own != source {
            copy_tables(disk, own, &worktree)?;
            fs::write(worktree.join("commondir"), "..")?;
        }
        copy_named(disk, own, &worktree, &["HEAD", "logs/HEAD"])?;
        Ok(Git::with_objects(&worktree, &self.path().join("objects")))
    }

    /// `git` with a copy of the index that `disk` shows in `own`. `name` is its git folder.
    pub fn with_index(&self, git: Git, name: &str, disk: &MergedFs, own: &Path) -> io::Result<Git> {
        let names = disk.names(own)?;
        // A split index keeps most of its entries in a second file.
        let is_index = |name: &&str| *name == "index" || name.starts_with("sharedindex.");
        let names: Vec<_> = names.iter().filter_map(|it| it.to_str()).filter(is_index).collect();
        let folder =
            self.path().join(name).join(if own == self.repository { "" } else { "linked" });
        copy_named(disk, own, &folder, &names)?;
        Ok(git.with_variable("GIT_INDEX_FILE", folder.join("index")))
    }

    /// Packs the commits of `range`, which has lines for `rev-list --stdin`, and has git check each
    /// object. Returns the name of the pack, which lies at the top of the quarantine.
    pub fn pack(&self, git: &Git, range: &str, is_partial: bool) -> io::Result<String> {
        let draft = self.path().join("new.pack");
        let (range, file) = (memory_file(range.as_bytes())?, fs::File::create(&draft)?);
        git.pipe(&["pack-objects", "-q", "--revs", "--stdout"], range, file)?;
        let hash =
            git.run(&["index-pack", pack_check(is_partial), &draft.to_string_lossy()], "")?;
        for extension in PACK_EXTENSIONS {
            let name = format!("pack-{hash}.{extension}");
            fs::rename(draft.with_extension(extension), self.path().join(name))?;
        }
        Ok(format!("pack-{hash}"))
    }
}

/// Copies the refs of a git folder that keeps them in the reftable format.
fn copy_tables(disk: &MergedFs, source: &Path, target: &Path) -> io::Result<()> {
    let (source, target) = (source.join("reftable"), target.join("reftable"));
    copy_files(disk, &source, &target, &|path| path.extension().is_none_or(|it| it != "lock"))?;
    // Git opens whatever the list names, and deletes it once it has merged the tables.
    let list = if_present(fs::File::open(target.join("tables.list")))?;
    for byte in list.into_iter().flat_map(|list| BufReader::new(list).bytes()) {
        if matches!(byte?, b'/' | 0) {
            return Err(io::Error::other("`reftable/tables.list` names a file in another folder"));
        }
    }
    Ok(())
}

fn copy_named(disk: &MergedFs, source: &Path, target: &Path, names: &[&str]) -> io::Result<()> {
    for name in names {
        if let Node::File(_, content) = disk.node(&source.join(name))? {
            let path = target.join(name);
            let (folder, name) = split(&path);
            fs::create_dir_all(folder)?;
            place_leaf(&Node::File(0o600, content), &Folder::open(folder)?, name)?;
        }
    }
    Ok(())
}

fn copy_files(
    disk: &MergedFs,
    source: &Path,
    target: &Path,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let Some(view) = disk.view(source) else { return Ok(()) };
    if !disk.node(source)?.is_folder() {
        return Ok(());
    }
    let wants = |path: &Path, node: &Node| match node {
        Node::Folder(_) => !path.ends_with("objects/info"),
        Node::File(..) => is_wanted(path),
        _ => false,
    };
    let mut copier = Copier { keeps_marks: false, wants: &wants, room: u64::MAX };
    copier.copy(view, source, Some(&Folder::open(target)?))
}
