//! The quarantine that a branch is built in, with those of the user's settings that shape a commit.

use std::fs;
use std::io;
use std::path::Path;

use crate::commits::quarantine::Quarantine;
use crate::commits::{Commits, PACK_EXTENSIONS};
use crate::git::{Git, fields, trimmed};
use crate::lfs;
use crate::repository::{Config, Repository};
use crate::view::MergedFs;

/// None of them names a program or a file.
const SHARED_SETTINGS: [&str; 5] =
    ["core.autocrlf", "core.eol", "core.filemode", "user.name", "user.email"];

/// The repository that is to get a branch.
pub struct Target<'a> {
    pub repository: &'a Repository,
    /// Shows its git folder as the caller sees it.
    pub disk: &'a MergedFs,
    /// The caller is a jail, so a child may have written the git folder.
    pub is_in_jail: bool,
    /// The host has the repository too.
    pub is_on_host: bool,
}

pub(super) struct Setup {
    pub quarantine: Quarantine,
    pub git: Git,
    /// Git on the real repository, with the user's settings. A jail's repository gets none.
    pub users_git: Option<Git>,
}

impl Setup {
    /// The quarantine is made in the folder `run`.
    pub fn new(run: &Path, target: &Target) -> io::Result<Self> {
        let Target { repository: Repository { top, git_dir, common_dir }, disk, .. } = *target;
        let quarantine = Quarantine::new(run, disk, common_dir)?;
        let nothing = MergedFs::default();
        let own_objects = if target.is_in_jail { disk } else { &nothing };
        quarantine.gather_objects(own_objects, target.is_on_host)?;
        let git = quarantine.git("branch", disk, git_dir)?;
        let info = quarantine.path().join("branch/info");
        fs::create_dir_all(&info)?;
        fs::write(info.join("attributes"), disk.read(&common_dir.join("info/attributes")))?;

        let users_git = (!target.is_in_jail).then(|| {
            let git = Git::with_objects(git_dir, &quarantine.path().join("objects"));
            git.with_user_settings().with_work_tree(top)
        });
        let setup = Self { quarantine, git, users_git };
        setup.share_settings(&Config::parse(&disk.read(&common_dir.join("config"))))?;
        Ok(setup)
    }

    /// Git that answers questions about the user.
    fn reader(&self) -> Git {
        self.users_git.clone().unwrap_or_else(|| self.git.clone().with_user_settings())
    }

    fn share_settings(&self, repositorys_own: &Config) -> io::Result<()> {
        let set =
            |key: &str, value: &str| self.git.run(&["config", "--", key, value], "").map(drop);
        if self.users_git.is_none() {
            for key in SHARED_SETTINGS {
                repositorys_own.get(key).map(|value| set(key, &trimmed(&value))).transpose()?;
            }
        }
        let listed = self.reader().bytes(&["config", "--list", "-z"], b"")?;
        for setting in fields(&listed).map(trimmed) {
            let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
            if key.starts_with("core.") && SHARED_SETTINGS.contains(&key) {
                set(key, value)?;
            }
        }
        match self.reader().run(&["var", "GIT_ATTR_GLOBAL"], "") {
            Ok(path) => set("core.attributesFile", &path)?,
            Err(error) => log::debug!("the branch is made without global attributes: {error}"),
        }
        set("merge.directoryRenames", "false")
    }

    /// The author and the committer of a new commit, if git knows who the user is.
    pub fn people(&self) -> Option<[String; 2]> {
        let ask = |name| self.reader().run(&["var", name], "").ok();
        Some([ask("GIT_AUTHOR_IDENT")?, ask("GIT_COMMITTER_IDENT")?])
    }

    /// Adds the objects of a run's `commits`, which `folder` keeps.
    pub fn add_objects(&self, commits: &Commits, folder: &Path) -> io::Result<()> {
        let (top, packs) = (self.quarantine.path(), self.quarantine.path().join("objects/pack"));
        fs::create_dir_all(&packs)?;
        let names = PACK_EXTENSIONS.map(|extension| format!("{}.{extension}", commits.pack));
        let large = commits.lfs.iter().map(|id| (top, lfs::kept_name(id)));
        let all = names.into_iter().map(|name| (&*packs, name)).chain(large);
        all.filter(|(target, name)| !target.join(name).exists())
            .try_for_each(|(target, name)| fs::hard_link(folder.join(&name), target.join(&name)))
    }
}
