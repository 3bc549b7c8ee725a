//! A name belongs to one run for as long as that run is going or has changes to apply.

use std::fs;
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Result};

use super::{Catalog, Claim, Listing, Patience, Store};

const MAX_NAME_BYTES: usize = 100;

/// A name must also do as a file name, as a word in a shell and as the last part of a git ref.
pub(super) fn check(name: &str) -> Result<()> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
        && !(name.contains("..") || name.ends_with('.') || name.ends_with(".lock"));
    is_valid.then_some(()).ok_or_else(|| {
        Error::bad_input(
            format!("`{name}` cannot be a run's name"),
            "use up to 100 letters, digits, `-`, `_` and inner dots, such as `fix-parser`",
        )
    })
}

impl Store {
    /// Each jail has names of its own, so that none can take or probe another's.
    fn name_link(&self, parent: Option<&str>, name: &str) -> PathBuf {
        self.root.join("names").join(format!("{}:{name}", parent.unwrap_or_default()))
    }

    /// `folder` is where the new run is asked for.
    pub(super) fn claim_name(
        &self,
        parent: Option<&str>,
        name: &str,
        id: &str,
        folder: &Path,
    ) -> Result<()> {
        let link = self.name_link(parent, name);
        match symlink(id, &link) {
            Err(error) if error.kind() == AlreadyExists => {}
            claimed => return claimed.cannot("claim the run's name"),
        }
        let _lock = self.lock(&[Claim::Name(link.clone())], Patience::Endless)?;
        let holder = fs::read_link(&link).unwrap_or_default().to_string_lossy().into_owned();
        let catalog = Catalog::load(self, None)?;
        let is_pending = catalog.get(&holder).is_some_and(|it| it.listing.state == State::Pending);
        if !is_pending && !self.is_running(&holder) {
            self.release_name(parent, name, &holder);
            if symlink(id, &link).is_ok() {
                return Ok(());
            }
        }
        let state = if is_pending { "has changes to review" } else { "is still going" };
        // A hint to discard the run would cost work that belongs to another project.
        let workspace = catalog.get(&holder).map(|it| &it.listing.workspace);
        if let Some(other) = workspace.filter(|it| !folder.starts_with(it)) {
            return Err(Error::bad_input(
                format!(
                    "the name `{name}` is taken by a run in `{}` that {state}",
                    other.display()
                ),
                "choose another name: all your projects share one set of names",
            ));
        }
        Err(Error::bad_input(
            format!("the name `{name}` is taken by a run that {state}"),
            format!(
                "choose another name, or first `subjail apply {name}` or `subjail discard {name}`"
            ),
        ))
    }

    pub(super) fn release_name(&self, parent: Option<&str>, name: &str, id: &str) {
        let link = self.name_link(parent, name);
        if fs::read_link(&link).is_ok_and(|holder| holder.as_os_str() == id) {
            let _ = fs::remove_file(link);
        }
    }

    /// Holds the name for a run with changes to apply, if it is free, and frees it for any other.
    pub(super) fn update_name(&self, run: &Listing) {
        let (Some(name), parent) = (&run.name, run.parent.as_deref()) else { return };
        if run.state == State::Pending {
            let _ = symlink(&run.id, self.name_link(parent, name));
        } else {
            self.release_name(parent, name, &run.id);
        }
    }
}
