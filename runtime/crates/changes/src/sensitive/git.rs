//! What the host's git loads and runs in a repository, from every level of its configuration.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use subjail_base::paths::expand_home;

use super::search::Search;
use crate::host_names as names;
use crate::repository::{self, Config, Repository};

/// Each setting's section, subsection and key, and its value.
type Settings = Vec<repository::Setting>;

impl Search {
    pub fn add_repositories(&mut self, repositories: &[Repository]) {
        let mut shared = self.read_settings(repository::shared_config_files());
        shared.extend(settings_in_variables());
        for repository in repositories {
            for folder in [&repository.git_dir, &repository.common_dir] {
                self.hold(folder, false);
            }
            let own = self.read_settings(repository.config_files().into());
            let top = &repository.top;
            self.add_programs_in(&repository.common_dir.join("hooks"), top, 0);
            shared.iter().chain(&own).for_each(|setting| self.add_setting(setting, top));
            let mut values = hook_settings(&repository::read(&top.join("package.json")));
            while let Some(value) = values.pop() {
                match value {
                    Some(Value::String(command)) => self.add_command(&command, top),
                    Some(Value::Array(items)) => values.extend(items.into_iter().map(Some)),
                    Some(Value::Object(fields)) => values.extend(fields.into_values().map(Some)),
                    _ => {}
                }
            }
        }
    }

    /// Takes every include, whatever its condition: a `git switch` can make one true.
    fn read_settings(&mut self, mut files: Vec<PathBuf>) -> Settings {
        let (mut settings, mut seen) = (Settings::new(), HashSet::new());
        while let Some(file) = files.pop() {
            if !seen.insert(self.hold(&file, false)) {
                continue;
            }
            for setting in Config::parse(&repository::read(&file)).settings() {
                if ["include.path", "includeif.path"].contains(&&*setting.key) {
                    files.extend(file.parent().map(|it| it.join(self.path_in(&setting.value))));
                }
                settings.push(setting);
            }
        }
        settings
    }

    fn path_in(&self, value: &[u8]) -> PathBuf {
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        expand_home(OsStr::from_bytes(value).as_ref(), &self.home)
    }

    fn add_setting(&mut self, setting: &repository::Setting, top: &Path) {
        let path = || top.join(self.path_in(&setting.value));
        match &*setting.key {
            "core.hookspath" => {
                let folder = self.resolve(&path());
                if self.found.holds_a_root(&folder) {
                    let hooks = names::listed("git hook").map(|name| folder.join(name));
                    hooks.for_each(|hook| self.add_program(&hook, top));
                } else {
                    self.add_programs_in(&folder, top, 0);
                }
            }
            "init.templatedir" | "core.attributesfile" => drop(self.hold(&path(), false)),
            key if names::is_git_command(key) => {
                let kind = key.split('.').next().unwrap_or_default();
                // `git lfs track` is everyday work, and its filter runs nothing of the repository's.
                if ["filter", "diff", "merge"].contains(&kind) && setting.subsection != "lfs" {
                    self.found.drivers.insert(format!("{kind}={}", setting.subsection));
                }
                self.add_command(&String::from_utf8_lossy(&setting.value), top);
            }
            _ => {}
        }
    }
}

fn settings_in_variables() -> Settings {
    let variable = |name: &str, index: usize| std::env::var(format!("GIT_CONFIG_{name}_{index}"));
    let setting = |index| {
        let (name, value) = (variable("KEY", index).ok()?, variable("VALUE", index).ok()?);
        let (section, rest) = name.split_once('.')?;
        let (subsection, key) = rest.rsplit_once('.').unwrap_or(("", rest));
        let key = format!("{section}.{key}").to_ascii_lowercase();
        Some(repository::Setting { key, subsection: subsection.into(), value: value.into() })
    };
    (0..).map_while(setting).collect()
}

/// Whether the attributes `after` give one of `drivers` to files that `before` did not give it to.
pub(super) fn selects_driver(before: &[u8], after: &[u8], drivers: &BTreeSet<String>) -> bool {
    let (before, after) = (String::from_utf8_lossy(before), String::from_utf8_lossy(after));
    let known: HashSet<_> = before.lines().map(str::trim).collect();
    let mut selecting: HashSet<_> = drivers.iter().map(String::as_str).collect();
    let selects = |line: &str, selecting: &HashSet<_>| {
        line.split_ascii_whitespace().skip(1).any(|word| selecting.contains(word))
    };
    for line in after.lines().map(str::trim) {
        let defined = line.strip_prefix("[attr]").and_then(|it| it.split_ascii_whitespace().next());
        selecting.extend(defined.filter(|_| selects(line, &selecting)));
    }
    let mut added = after.lines().map(str::trim).filter(|line| !known.contains(line));
    added.any(|line| !line.starts_with('#') && selects(line, &selecting))
}

/// What hook managers read in a `package.json`.
pub(super) fn hook_settings(text: &[u8]) -> Vec<Option<Value>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let package: Value = serde_json::from_str(&String::from_utf8_lossy(text)).unwrap_or_default();
    names::listed("package key").map(|key| package.get(key).cloned()).collect()
}
