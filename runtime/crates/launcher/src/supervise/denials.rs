//! The paths that a failed command named and the jail kept from it. The kernel logs no refusals, so
//! the command line is all that there is to go by.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{getegid, geteuid};
use subjail_base::text::path_flag;
use subjail_base::{Denial, DenialKind, Report};
use subjail_policy::Mode;

use crate::caller::{Caller, ParentJail};
use crate::credentials;

const MAX_WORDS: usize = 1000;
const MAX_DENIALS: usize = 5;
/// These write to each path that they are given.
const WRITERS: &[&str] =
    &["chmod", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink"];
/// These write to the last.
const COPIERS: &[&str] = &["cp", "install", "ln", "rsync"];
const SHELLS: &[&str] = &["bash", "dash", "ksh", "sh", "zsh"];

pub(super) fn of_named_paths(
    report: &Report,
    caller: &Caller,
    jail: &Arc<ParentJail>,
) -> Vec<Denial> {
    let inside = Caller { host: caller.host.clone(), parent: Some(jail.clone()) };
    let judge = Judge { report, caller, inside, jail };
    let mut denials = Vec::new();
    for (word, is_written) in named(&report.command).into_iter().take(MAX_WORDS) {
        let denial = judge.denial(&word, is_written);
        denials.extend(denial.filter(|denial| !denials.contains(denial)));
    }
    denials.truncate(MAX_DENIALS);
    denials
}

/// The arguments of `command`, or of each command in its script, and whether each is written to.
fn named(command: &[String]) -> Vec<(String, bool)> {
    let is_option = |word: &String| word.starts_with('-');
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    let program = program.rsplit('/').next().unwrap_or_default();
    if let (true, [option, script, ..]) = (SHELLS.contains(&program), arguments)
        && is_option(option)
        && option.ends_with('c')
    {
        let spaced = script.replace(">>", ">").replace('>', " > ").replace('<', " ");
        let commands = spaced.split([';', '&', '|', '\n', '(', ')']).filter_map(shlex::split);
        return commands.flat_map(|words| named(&words)).collect();
    }
    let edits_in_place = program == "sed" && arguments.iter().any(|word| word.starts_with("-i"));
    let operands = command.windows(2).enumerate().filter(|(_, pair)| pair[1] != ">");
    let operands = operands.filter_map(|(at, pair)| {
        let is_last = at + 1 == arguments.len();
        let is_written = pair[0] == ">"
            || WRITERS.contains(&program) && (program != "chmod" || at > 0)
            || is_last && (edits_in_place || COPIERS.contains(&program));
        match is_option(&pair[1]) {
            true => Some((pair[1].split_once('=')?.1.to_owned(), false)),
            false => Some((pair[1].clone(), is_written)),
        }
    });
    operands.collect()
}

struct Judge<'a> {
    report: &'a Report,
    caller: &'a Caller,
    inside: Caller,
    jail: &'a ParentJail,
}

impl Judge<'_> {
    fn denial(&self, word: &str, is_written: bool) -> Option<Denial> {
        let policy = &self.jail.policy;
        let in_home = ["~/", "$HOME/"].iter().find_map(|home| word.strip_prefix(home));
        let named = in_home
            .map_or_else(|| policy.workspace.join(word), |rest| self.caller.host.home.join(rest));
        let found = self.caller.resolve(&named).ok();
        let to_be_made =
            || Some(self.caller.resolve(named.parent()?).ok()?.join(named.file_name()?));
        let path = found.clone().or_else(|| is_written.then(to_be_made).flatten())?;
        if word.is_empty() || path.starts_with("/proc") || path.starts_with("/dev") {
            return None;
        }
        let needed = if found.is_some() { &path } else { path.parent()? };
        let is_absent = policy.hide.covers(&path)
            || !policy.can_read(&path) && self.inside.resolve(needed).is_err();
        let flag = match (is_absent, is_written) {
            (true, false) => self.flag_to_read(&path),
            (true, true) => self.flag_to_write(&path),
            (false, true)
                if self.jail.layout.writable.covers(&path) && !policy.protect.covers(&path) =>
            {
                Some(self.has_foreign_owner(&path).then(|| "--snapshot".to_owned())?)
            }
            (false, true)
                if policy.protect.covers(&path)
                    || policy.mode < Mode::Full && policy.can_read(&path) =>
            {
                self.flag_to_write(&path)
            }
            _ => return None,
        };
        Some(Denial { kind: DenialKind::Path, target: path.display().to_string(), flag })
    }

    fn flag_to_read(&self, path: &Path) -> Option<String> {
        let relative = path.strip_prefix(&self.jail.policy.workspace).unwrap_or(path);
        let is_noted = |flag: &String| {
            self.report.notices.iter().any(|notice| notice.contains(&format!("`{flag}`")))
        };
        // A notice names the flag for what is hidden by default.
        let noted = path_flag("--read", relative).filter(is_noted);
        noted
            .or(path_flag("--read", path)
                .filter(|flag| is_noted(flag) || self.can_be_granted(path)))
    }

    fn flag_to_write(&self, path: &Path) -> Option<String> {
        let policy = &self.jail.policy;
        if policy.protect.covers(path) || policy.hide.covers(path) {
            return None;
        }
        if path.starts_with(&policy.workspace) {
            return (!policy.mode.is_writable()).then(|| "-w".to_owned());
        }
        let folder = if self.caller.open_folder(path).is_ok() { path } else { path.parent()? };
        let name = if policy.mode.is_writable() { "--write" } else { "-w --write" };
        path_flag(name, folder).filter(|_| self.can_be_granted(folder))
    }

    /// No flag is offered for a credential, so that none is pasted without thought.
    fn can_be_granted(&self, path: &Path) -> bool {
        let host = &self.caller.host;
        !self.jail.policy.hide.covers(path)
            && !host.home.starts_with(path)
            && !path.starts_with(host.store.root())
            && !credentials::Credentials::find(host).all.covers(path)
    }

    /// An overlay cannot copy up a file, or a folder above it, whose owner or group it cannot map.
    fn has_foreign_owner(&self, path: &Path) -> bool {
        let root = self.jail.layout.roots.iter().rfind(|root| path.starts_with(&root.path));
        let Some(root) = root.filter(|root| root.lower.last() == Some(&root.path)) else {
            return false;
        };
        let below_top = path.ancestors().take_while(|above| *above != root.path).map(PathBuf::from);
        below_top
            .filter_map(|above| above.symlink_metadata().ok())
            .any(|found| (found.uid(), found.gid()) != (geteuid().as_raw(), getegid().as_raw()))
    }
}
