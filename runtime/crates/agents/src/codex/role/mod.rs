//! Codex's role files, in `.codex/agents`.

mod file;
mod needs;

pub(super) use file::FORMAT;
pub(super) use needs::check;

use toml::Table;

use crate::role::Role;

/// The role as one layer of Codex's configuration.
pub(super) fn settings_of(role: &Role) -> Table {
    let mut layer = role.settings.clone();
    layer.extend(role.instructions.map(|text| ("developer_instructions".into(), text.into())));
    layer
}
