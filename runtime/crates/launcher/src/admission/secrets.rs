//! Decides which of the files that look secret a jail does not see, and tells the user.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use subjail_base::secrets::{self, FileKind};
use subjail_base::text::{self, count, path_flag};
use subjail_changes::list::FileList;
use subjail_changes::repository::{Repository, redact_config};
use subjail_policy::{PathSet, Policy};

use super::search::{Matches, Suspect};
use crate::caller::Caller;
use crate::view::Named;

/// How much of a file is read to see what kind of key it holds. A bundle of certificates fits.
const KEY_FILE_BYTES: u64 = 1 << 20;
/// A file with an ordinary name is a private key only if it says so this early.
const SMALL_FILE_BYTES: u64 = 8 << 10;

/// What a jail does not get of the granted folders, though nobody asked for that.
#[derive(Default)]
pub(super) struct Secrets {
    pub hidden: PathSet,
    /// Settings files, and what the jail sees in their place.
    pub redacted: BTreeMap<PathBuf, Vec<u8>>,
}

pub(super) struct Finder<'a> {
    pub caller: &'a Caller,
    pub policy: &'a Policy,
    pub named: &'a Named,
    /// The workspace's files, among which a secret may have another name.
    pub files: Option<&'a FileList>,
}

impl Finder<'_> {
    pub fn find(
        &self,
        matches: &Matches,
        own: Option<&Repository>,
        credentials: &PathSet,
    ) -> Secrets {
        let (mut found, policy) = (Secrets::default(), self.policy);
        found.hidden.extend(credentials.iter().filter(|secret| {
            policy.can_read(secret)
                && !policy.workspace.starts_with(secret)
                && !self.named.has_part_of(secret)
                && !self.named.shows(secret)
        }));

        let others = matches.checkouts.iter().filter(|top| own.is_none_or(|own| own.top != **top));
        let others: Vec<_> = others.filter_map(|top| Repository::discover(top)).collect();
        let repositories: Vec<_> = own.into_iter().chain(&others).collect();
        for repository in &repositories {
            let logins = repository.logins(&self.caller.host.home);
            found.redacted.extend(logins.redacted);
            found.hidden.extend(logins.stores.into_iter().filter(|it| self.is_exposed(it)));
        }

        // Content is judged before the index is read, since the index may be large.
        let judged: Vec<_> = matches.suspects.iter().filter_map(|it| self.judge(it)).collect();
        let paths = judged.iter().flat_map(|(suspect, real, _)| [&*suspect.path, real]);
        let tracked = tracked(paths.collect(), &repositories);
        for (suspect, real, stripped) in &judged {
            // A tracked link may be anyone's, so it cannot take a file of the system from the jail.
            let is_link_tracked = tracked.contains(&*suspect.path);
            if tracked.contains(&**real) || is_link_tracked && !policy.can_read(real) {
                continue;
            }
            match stripped {
                Some(text) => drop(found.redacted.entry(real.clone()).or_insert(text.clone())),
                None => {
                    found.hidden.insert(real.clone());
                    found.hidden.extend((!is_link_tracked).then_some(&suspect.path));
                }
            }
        }
        if let Some(files) = self.files {
            let known = found.hidden.iter().chain(credentials.iter());
            let links = files.hard_links_to(known.chain(found.redacted.keys().map(|it| &**it)));
            let links = links.iter().filter(|it| !found.redacted.contains_key(*it));
            let links = Vec::from_iter(links.map(|it| &**it).filter(|it| self.is_exposed(it)));
            let tracked = self::tracked(links.clone(), &repositories);
            found.hidden.extend(links.into_iter().filter(|link| !tracked.contains(link)));
        }
        found.redacted.retain(|path, _| self.is_exposed(path) && !found.hidden.covers(path));
        found
    }

    fn is_exposed(&self, path: &Path) -> bool {
        self.policy.can_read(path) && !self.named.shows(path)
    }

    /// The file that `suspect` leads to, if that is secret, and what may show of it.
    fn judge<'s>(&self, suspect: &'s Suspect) -> Option<(&'s Suspect, PathBuf, Option<Vec<u8>>)> {
        let path = &suspect.path;
        let real = if suspect.is_link { self.caller.resolve(path).ok()? } else { path.clone() };
        if self.named.shows(&real) || self.policy.hide.covers(&real) {
            return None;
        }
        let start = |length| {
            let mut content = Vec::new();
            self.caller.open_file(&real)?.take(length).read_to_end(&mut content).map(|_| content)
        };
        let stripped = match suspect.kind {
            // A link may lead to a Python environment called `.env`, or to `/dev/null`.
            _ if suspect.is_link && !real.is_file() => return None,
            Some(FileKind::Secret | FileKind::SecretIfIgnored) => None,
            Some(FileKind::Key) => {
                let is_whole = |content: &[u8]| (content.len() as u64) < KEY_FILE_BYTES;
                // A public key need not be PEM text, if its name says what it is.
                let says_public =
                    path.file_name().is_some_and(|it| it.to_string_lossy().contains("public"));
                let is_public = |content: Vec<_>| {
                    let is_plain =
                        says_public && !String::from_utf8_lossy(&content).contains("PRIVATE KEY");
                    is_whole(&content) && (is_plain || secrets::is_public_key(&content))
                };
                if start(KEY_FILE_BYTES).is_ok_and(is_public) {
                    return None;
                }
                None
            }
            // One that cannot be read as text is hidden whole.
            Some(FileKind::Settings) => match self.caller.open_file(&real).and_then(text::read) {
                Ok(text) => Some(strip(path, &text)?),
                Err(_) => None,
            },
            None if start(SMALL_FILE_BYTES).is_ok_and(|it| secrets::is_private_key(&it)) => None,
            None => return None,
        };
        Some((suspect, real, stripped))
    }
}

/// The settings without their secrets, if they have any.
fn strip(path: &Path, text: &str) -> Option<Vec<u8>> {
    let name = path.to_string_lossy();
    if name.ends_with(".git/config") || name.contains("/.gitconfig") {
        return redact_config(text.as_bytes());
    }
    let stripped = secrets::strip(path, text);
    stripped.had_secrets.then(|| stripped.text.into_bytes())
}

/// Those of `paths` that the innermost repository around them tracks.
fn tracked<'p>(paths: Vec<&'p Path>, known: &[&Repository]) -> HashSet<&'p Path> {
    let mut groups = BTreeMap::<PathBuf, (Repository, Vec<&Path>)>::new();
    for path in paths {
        let around = known.iter().filter(|repository| path.starts_with(&repository.top));
        let innermost = around.max_by_key(|repository| repository.top.as_os_str().len());
        // A granted folder may be part of a repository that the jail does not get.
        let found =
            innermost.map(|it| (*it).clone()).or_else(|| Repository::discover(path.parent()?));
        if let Some(repository) = found {
            groups.entry(repository.top.clone()).or_insert((repository, Vec::new())).1.push(path);
        }
    }
    groups.values().flat_map(|(repository, paths)| repository.tracked_among(paths)).collect()
}

impl Secrets {
    /// One line for them all. `cwd` is where the path in its flag starts.
    pub fn notice(&self, workspace: &Path, cwd: &Path) -> Option<String> {
        let nearest = |path: &&Path| (!path.starts_with(workspace), path.iter().count());
        let hidden = self.hidden.iter().min_by_key(nearest);
        let first =
            hidden.or_else(|| self.redacted.keys().map(PathBuf::as_path).min_by_key(nearest))?;
        let brief = first.strip_prefix(workspace).unwrap_or(first);
        let flag =
            path_flag("--read", if cwd == workspace { brief } else { first }).unwrap_or_default();
        let (brief, more) = (brief.display(), self.hidden.iter().count() + self.redacted.len() - 1);
        Some(match (more, hidden) {
            (0, Some(_)) => format!("`{brief}` is hidden; `{flag}` shows it"),
            (0, None) => format!("credentials in `{brief}` are hidden; `{flag}` shows them"),
            _ => format!(
                "secrets in `{brief}` and {} are hidden; `{flag}` shows that one",
                count(more as u64, "more file")
            ),
        })
    }
}
