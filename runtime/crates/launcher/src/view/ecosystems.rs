//! What is known of tools: the table in `ecosystems.toml`, and the user's additions to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;
use subjail_base::name_table::fits;

use crate::probe::names_in;

/// One tool, or one family of tools.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tool {
    /// The tool's own folder: the first of these whose variable is set. The jail gets an empty one,
    /// with only the listed paths in it.
    pub home: Vec<String>,
    /// Installations, programs and plain files to show.
    pub show: Vec<String>,
    /// Folders to show that must take writes, wherever they are.
    pub caches: Vec<String>,
    /// Files that list installations, one in each line.
    pub lists: Vec<String>,
    /// Files to copy in without their secrets.
    pub settings: Vec<String>,
    /// Settings that are code, which would not run with lines missing. One with a secret stays out.
    pub scripts: Vec<String>,
    /// The keys in `settings` whose values name more paths to show.
    pub path_keys: Vec<String>,
    /// A settings file, and a line that it gets unless it has that key. `{home}` stands for `home`.
    pub defaults: BTreeMap<String, String>,
    /// Variables to pass.
    pub variables: Vec<String>,
    /// Variables that list paths. They are passed with the entries that the jail can see.
    pub search_paths: Vec<String>,
    /// Empty folders to make, because programs fail if they cannot list them.
    pub placeholders: Vec<String>,
    /// Files at the top of a project that uses this tool.
    pub projects: Vec<String>,
    /// The folders that the tool makes in such a project, which a read-only jail gets empty if the
    /// project ignores them. One with a hidden name is taken to ignore itself.
    pub outputs: Vec<String>,
    /// Where a project keeps its virtual environment.
    pub environments: Vec<String>,
    /// Entries that prove a folder to be one toolchain and nothing else.
    pub sdk_markers: Vec<String>,
    /// Entries that prove a folder to hold a language's runtime.
    pub runtime_markers: Vec<String>,
    /// Entries that suggest that a folder was unpacked from a published archive.
    pub package_markers: Vec<String>,
    /// Entries that suggest that a folder is someone's project.
    pub project_markers: Vec<String>,
    /// The entries that hold programs and what they need, in a folder that may also hold other things.
    pub parts: Vec<String>,
    /// Settings inside an installation or one of `caches`.
    pub inner_settings: Vec<String>,
    /// Secrets inside an installation or one of `caches`.
    pub inner_secrets: Vec<String>,
}

/// `build.rs` turns the table into code, since parsing it would slow every launch.
static BUILT_IN: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let list = |entries: &[&str]| entries.iter().map(|&entry| entry.into()).collect();
    include!(concat!(env!("OUT_DIR"), "/ecosystems.rs"))
});

/// Tools by name.
pub type Tools = BTreeMap<String, Tool>;

/// The built-in tools and the user's.
#[derive(Clone, Default)]
pub struct Ecosystems {
    users: Tools,
}

impl Ecosystems {
    pub fn with(users: &Tools) -> Self {
        Self { users: users.clone() }
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        BUILT_IN.iter().chain(self.users.values())
    }

    /// The names of the folders that a build makes in `project`, going by the files at its top.
    pub fn outputs_in(&self, project: &Path) -> Vec<String> {
        let names = names_in(project, |_, _| true);
        let is_there = |marker: &String| names.iter().any(|name| fits(marker, name));
        let used = self.tools().filter(|tool| tool.projects.iter().any(is_there));
        used.flat_map(|tool| tool.outputs.clone()).collect()
    }

    /// One list of all the tools together.
    pub fn all(&self, list: fn(&Tool) -> &Vec<String>) -> impl Iterator<Item = &str> {
        self.tools().flat_map(list).map(String::as_str)
    }

    /// The variables that are passed as they are: those listed, and those that paths start with.
    pub fn passed_variables(&self) -> impl Iterator<Item = &str> {
        self.tools().flat_map(|tool| {
            let paths =
                [&tool.home, &tool.show, &tool.caches, &tool.settings].into_iter().flatten();
            let in_paths = paths.filter_map(|path| path.strip_prefix('$')?.split('/').next());
            tool.variables.iter().map(String::as_str).chain(in_paths)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_built_in_table_reads_as_a_users_would() {
        let tools: super::Tools = toml::from_str(include_str!("ecosystems.toml")).unwrap();
        assert_eq!(*super::BUILT_IN, Vec::from_iter(tools.into_values()));
    }
}
