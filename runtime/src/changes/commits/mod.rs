//! A child's commits, taken out of its scratch as one checked pack for each repository.
//!
//! Git reads them in a folder made here, which gets the child's refs and objects as plain files
//! and none of its configuration, hooks or alternates.

mod tips;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::copy::{Copier, place_leaf};
use super::folder::{Folder, split};
use super::git::Git;
use super::node::Node;
use super::scene::{Scene, Stack};
use super::summary::{MovedRef, NewCommits};
use super::view::Disk;
use crate::repository::Config;
use tips::Tip;

const MAX_LISTED: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commits {
    /// The git folder that holds the repository's objects and refs.
    pub repository: PathBuf,
    /// The pack's name in the run's folder, without `.pack` or `.idx`.
    pub pack: String,
    /// The first is where the child left `HEAD`, if that is new.
    pub tips: Vec<Tip>,
    pub count: usize,
    /// The newest commits, a line each.
    pub log: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<MovedRef>,
}

impl Commits {
    /// The name and target of each ref to create for the run `label`.
    pub fn refs(&self, label: &str) -> impl Iterator<Item = (String, &str)> {
        self.tips.iter().map(move |tip| (format!("refs/subjail/{label}{}", tip.suffix), &*tip.id))
    }

    pub fn describe(&self, label: &str) -> Option<NewCommits> {
        let (reference, tip) = self.refs(label).next()?;
        let repository = self.repository.to_string_lossy().into();
        let others = self.refs(label).skip(1).map(|(name, _)| name).collect();
        let (count, moved) = (self.count, self.moved.clone());
        Some(NewCommits { repository, reference, tip: tip.into(), others, count, moved })
    }
}

struct Disks {
    before: Disk,
    after: Disk,
    /// Only what the run wrote.
    fresh: Disk,
    /// All that is not the host's.
    above_host: Disk,
}

/// Packs the new commits of each repository into `folder`. Those that git rejects go to `rejected`.
pub(super) fn collect(
    scene: &Scene,
    git_dirs: Vec<PathBuf>,
    folder: &Path,
    rejected: &mut Vec<String>,
) -> io::Result<Vec<Commits>> {
    let disks = Disks {
        before: scene.disk(|stack| stack.base.clone()),
        after: scene.disk(Stack::all),
        fresh: scene.disk(|stack| stack.fresh.clone()),
        above_host: scene.disk(|it| it.all().into_iter().filter(|it| it.is_frozen).collect()),
    };
    let main = scene.context.staging.repository.as_ref();
    let mut candidates: BTreeMap<_, _> = git_dirs.into_iter().map(|it| (it.clone(), it)).collect();
    candidates.extend(main.map(|main| (main.common_dir.clone(), main.git_dir.clone())));
    let tops = candidates.iter().flat_map(|(common, own)| [common, own]);
    let mut pending: Vec<_> = tops.map(|top| top.join("modules")).collect();
    while let Some(path) = pending.pop() {
        if disks.before.node(&path.join("HEAD"))?.exists() {
            pending.push(path.join("modules"));
            candidates.entry(path.clone()).or_insert(path);
        } else if disks.before.node(&path)?.is_folder() {
            pending.extend(disks.fresh.names(&path)?.into_iter().map(|name| path.join(name)));
        }
    }

    let mut all = Vec::new();
    for (common, own) in candidates {
        let objects = common.join("objects");
        let was_written = |path: PathBuf| disks.fresh.node(&path).is_ok_and(|it| it.exists());
        let mut refs = ["refs", "packed-refs", "reftable"].into_iter().map(|it| common.join(it));
        let is_off_limits =
            scene.context.hides(&objects) || scene.context.policy.protect.covers(&objects);
        if is_off_limits
            || !was_written(objects)
            || !(was_written(own.join("HEAD")) || refs.any(was_written))
        {
            continue;
        }
        let is_private =
            scene.stacks.iter().any(|(it, _)| it.is_private && common.starts_with(&it.path));
        let workshop = tempfile::Builder::new().prefix("draft-").tempdir_in(folder)?;
        let job = Job { disks: &disks, common: &common, own: &own, workshop: workshop.path() };
        match job.pack(folder, !is_private) {
            Ok(commits) => all.extend(commits),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            Err(error) => rejected.push(format!("`{}`: {error}", common.display())),
        }
    }
    Ok(all)
}

struct Job<'a> {
    disks: &'a Disks,
    common: &'a Path,
    /// The git folder that holds this worktree's `HEAD`.
    own: &'a Path,
    workshop: &'a Path,
}

impl Job<'_> {
    fn pack(&self, folder: &Path, is_on_host: bool) -> io::Result<Option<Commits>> {
        self.gather_objects(is_on_host)?;
        let before = self.git("before", &self.disks.before)?;
        let after = self.git("after", &self.disks.after)?;
        let old = tips::exclusions(&before)?;
        let mut tips = tips::worth_keeping(&after)?;
        let range = tips::lines("", &tips) + &old;
        let log = after.run(&["rev-list", "--pretty=oneline", "--stdin"], &range)?;
        let mut new: HashSet<_> = log.lines().filter_map(|line| line.split(' ').next()).collect();
        let count = new.len();
        tips.retain(|tip| new.remove(&*tip.id));
        if tips.is_empty() {
            return Ok(None);
        }
        tips[0].take_plain_name();

        let mut revisions = tempfile::tempfile_in(self.workshop)?;
        revisions.write_all(range.as_bytes())?;
        revisions.rewind()?;
        let draft = self.workshop.join("new.pack");
        after.pipe(
            &["pack-objects", "-q", "--revs", "--stdout"],
            revisions,
            File::create(&draft)?,
        )?;
        let hash = after.run(&["index-pack", "--strict", &draft.to_string_lossy()], "")?;
        let pack = format!("pack-{hash}");
        for extension in ["pack", "idx"] {
            File::open(draft.with_extension(extension))?.sync_all()?;
            fs::rename(
                draft.with_extension(extension),
                folder.join(format!("{pack}.{extension}")),
            )?;
        }
        let log = log.lines().take(MAX_LISTED).map(|line| line.chars().take(200).collect());
        let (repository, log) = (self.common.into(), log.collect());
        let mut moved = tips::moved_branches(&before, &after)?;
        moved.extend(tips::moved_heads(&self.disks.before, &self.disks.after, self.common)?);
        Ok(Some(Commits { repository, pack, tips, count, log, moved }))
    }

    fn gather_objects(&self, is_on_host: bool) -> io::Result<()> {
        let (source, target) = (self.common.join("objects"), self.workshop.join("objects"));
        fs::create_dir(&target)?;
        let is_object = |path: &Path| {
            let is_pack = path.extension().is_some_and(|it| it == "pack" || it == "idx");
            is_pack
                || path
                    .file_name()
                    .is_some_and(|it| it.as_bytes().iter().all(u8::is_ascii_hexdigit))
        };
        copy_files(&self.disks.above_host, &source, &target, &is_object)?;
        fs::create_dir_all(target.join("info"))?;
        if is_on_host
            && Folder::open(&source).is_ok()
            && !source.as_os_str().as_bytes().contains(&b'\n')
        {
            fs::write(target.join("info/alternates"), source.as_os_str().as_bytes())?;
        }
        Ok(())
    }

    /// A git folder with the refs that `disk` shows.
    fn git(&self, name: &str, disk: &Disk) -> io::Result<Git> {
        let path = self.workshop.join(name);
        for refs in ["refs", "reftable"] {
            fs::create_dir_all(path.join(refs))?;
            copy_files(disk, &self.common.join(refs), &path.join(refs), &|_| true)?;
        }
        fs::create_dir_all(path.join("logs/refs"))?;
        let own = ["HEAD", "logs/HEAD"].map(|name| (self.own, name));
        let common = ["packed-refs", "shallow", "logs/refs/stash"].map(|name| (self.common, name));
        for (source, name) in own.into_iter().chain(common) {
            if let Node::File(_, content) = disk.node(&source.join(name))? {
                let target = path.join(name);
                let (folder, name) = split(&target);
                place_leaf(&Node::File(0o600, content), &Folder::open(folder)?, name)?;
            }
        }
        let theirs = Config::parse(&self.disks.before.read(&self.common.join("config")));
        let mut config =
            "[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\n".to_owned();
        for (key, value) in [("objectformat", "sha256"), ("refstorage", "reftable")] {
            if theirs.is(&format!("extensions.{key}"), value) {
                config += &format!("{key} = {value}\n");
            }
        }
        fs::write(path.join("config"), config)?;
        Ok(Git::with_objects(&path, &self.workshop.join("objects")))
    }
}

fn copy_files(
    disk: &Disk,
    source: &Path,
    target: &Path,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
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
