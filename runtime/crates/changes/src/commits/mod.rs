//! A child's commits, taken out of its scratch as one checked pack for each repository.

mod files;
mod quarantine;
mod tips;

pub use files::CommitFiles;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::{LeftOut, MovedRef, Moves, NewCommits};

use super::run_layers::{RunLayers, Stack};
use super::view::MergedFs;
use quarantine::Quarantine;
use tips::Tip;

const MAX_LISTED: usize = 50;
const PACK_EXTENSIONS: [&str; 2] = ["pack", "idx"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Commits {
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

/// The files of a run, at the moments that are compared.
struct Views {
    before: MergedFs,
    after: MergedFs,
    /// Only what the run wrote.
    fresh: MergedFs,
    /// Every layer but the host's own folder, whose objects are borrowed and not copied.
    above_host: MergedFs,
}

/// Packs the new commits of each repository into `folder`. `left_out` gets those that git rejects,
/// and the refs that moved in a repository with none.
pub(super) fn collect(
    run_layers: &RunLayers,
    git_dirs: Vec<PathBuf>,
    folder: &Path,
    left_out: &mut LeftOut,
) -> io::Result<Vec<Commits>> {
    let views = Views {
        before: run_layers.disk(|stack| stack.base.clone()),
        after: run_layers.disk(Stack::all),
        fresh: run_layers.disk(|stack| stack.fresh.clone()),
        above_host: run_layers.disk(|it| it.all().into_iter().filter(|it| it.is_frozen).collect()),
    };
    let main = run_layers.context.staging.repository.as_ref();
    let mut candidates: BTreeMap<_, _> = git_dirs.into_iter().map(|it| (it.clone(), it)).collect();
    candidates.extend(main.map(|main| (main.common_dir.clone(), main.git_dir.clone())));
    let tops = candidates.iter().flat_map(|(common, own)| [common, own]);
    let mut pending: Vec<_> = tops.map(|top| top.join("modules")).collect();
    while let Some(path) = pending.pop() {
        if views.before.node(&path.join("HEAD"))?.exists() {
            pending.push(path.join("modules"));
            candidates.entry(path.clone()).or_insert(path);
        } else if views.before.node(&path)?.is_folder() {
            pending.extend(views.fresh.names(&path)?.into_iter().map(|name| path.join(name)));
        }
    }

    let mut all = Vec::new();
    for (common, own) in candidates {
        let objects = common.join("objects");
        let was_written = |path: PathBuf| views.fresh.node(&path).is_ok_and(|it| it.exists());
        let shared = ["refs", "packed-refs", "reftable"].map(|name| common.join(name));
        let mut refs = shared.into_iter().chain(["HEAD", "reftable"].map(|name| own.join(name)));
        let is_off_limits = run_layers.context.hides(&objects)
            || run_layers.context.policy.protect.covers(&objects);
        if is_off_limits || !refs.any(was_written) {
            continue;
        }
        let is_private =
            run_layers.stacks.iter().any(|(it, _)| it.is_private && common.starts_with(&it.path));
        let quarantine = Quarantine::new(folder, &views.before, &common)?;
        let packer = Packer { views: &views, common: &common, own: &own, quarantine };
        match packer.pack(folder, !is_private) {
            Ok(Found::Commits(commits)) => all.push(commits),
            Ok(Found::Moves(moved)) if moved.is_empty() => {}
            Ok(Found::Moves(moved)) => {
                left_out.moves.push(Moves { repository: common.to_string_lossy().into(), moved })
            }
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            Err(error) => left_out.commits.push(format!("`{}`: {error}", common.display())),
        }
    }
    Ok(all)
}

enum Found {
    Commits(Commits),
    Moves(Vec<MovedRef>),
}

struct Packer<'a> {
    views: &'a Views,
    common: &'a Path,
    /// The git folder that holds this worktree's `HEAD`.
    own: &'a Path,
    quarantine: Quarantine,
}

impl Packer<'_> {
    fn pack(&self, folder: &Path, is_on_host: bool) -> io::Result<Found> {
        self.quarantine.gather_objects(&self.views.above_host, is_on_host)?;
        let before = self.quarantine.git("before", &self.views.before, self.own)?;
        let after = self.quarantine.git("after", &self.views.after, self.own)?;
        let old = tips::exclusions(&before)?;
        let mut tips = tips::worth_keeping(&after)?;
        let range = tips::lines("", &tips) + &old;
        let log = after.run(&["rev-list", "--pretty=oneline", "--stdin"], &range)?;
        let mut new: HashSet<_> = log.lines().filter_map(|line| line.split(' ').next()).collect();
        let count = new.len();
        tips.retain(|tip| new.remove(&*tip.id));
        let mut moved = tips::moved_branches(&before, &after)?;
        moved.extend(tips::moved_heads(&self.views.before, &self.views.after, self.common)?);
        if tips.is_empty() {
            return Ok(Found::Moves(moved));
        }
        tips[0].take_plain_name();

        let mut revisions = tempfile::tempfile_in(self.quarantine.path())?;
        revisions.write_all(range.as_bytes())?;
        revisions.rewind()?;
        let draft = self.quarantine.path().join("new.pack");
        after.pipe(
            &["pack-objects", "-q", "--revs", "--stdout"],
            revisions,
            File::create(&draft)?,
        )?;
        let hash = after.run(&["index-pack", "--strict", &draft.to_string_lossy()], "")?;
        let pack = format!("pack-{hash}");
        for extension in PACK_EXTENSIONS {
            File::open(draft.with_extension(extension))?.sync_all()?;
            fs::rename(
                draft.with_extension(extension),
                folder.join(format!("{pack}.{extension}")),
            )?;
        }
        let log = log.lines().take(MAX_LISTED).map(|line| line.chars().take(200).collect());
        let (repository, log) = (self.common.into(), log.collect());
        Ok(Found::Commits(Commits { repository, pack, tips, count, log, moved }))
    }
}
