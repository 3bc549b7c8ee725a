//! The locks that a caller takes before it changes stored runs, or reads a workspace for a new one.

use std::path::Path;

use subjail_base::Result;
use subjail_changes::set::Header;
use subjail_changes::set_file;

use crate::caller::Caller;
use crate::store::{Catalog, Claim, Lock, Patience, Run};

impl Caller {
    /// Takes the claims that `wanted` finds in the catalog, and returns the catalog as it is then.
    pub(crate) fn lock(
        &self,
        wanted: impl Fn(&Catalog) -> Result<Vec<Claim>>,
    ) -> Result<(Lock, Catalog<'_>)> {
        let mut catalog = self.catalog()?;
        loop {
            let claims = wanted(&catalog)?;
            let lock = self.host.store.lock(&claims, self.patience())?;
            if !catalog.refresh()? || wanted(&catalog)?.iter().all(|it| claims.contains(it)) {
                return Ok((lock, catalog));
            }
        }
    }

    /// Waits until no apply is under way in a jail's `folders`, and keeps others from starting.
    /// The host's are locked by admission, before it lists them.
    pub(crate) fn lock_for_reading<'p>(
        &self,
        folders: impl IntoIterator<Item = &'p Path>,
    ) -> Result<Option<Lock>> {
        let Some(jail) = self.viewer() else { return Ok(None) };
        let claim = |folder: &Path| Claim::Read(Some(jail.to_owned()), folder.into());
        let claims: Vec<_> = folders.into_iter().map(claim).collect();
        self.host.store.lock(&claims, self.patience()).map(Some)
    }

    /// What an apply of `run`, or its undo, needs: the run, those that it holds, and its folders.
    pub(crate) fn claims_to_apply(&self, catalog: &Catalog, run: &Run) -> Vec<Claim> {
        let included = run.includes.iter().filter_map(|id| catalog.get(id));
        let mut claims: Vec<_> =
            included.chain([run]).map(|it| Claim::of_run(&it.listing)).collect();
        let changes = catalog.store.run_folder(&run.listing.id).join("changes");
        // A run without a change set writes nothing, and one that cannot be read fails later.
        if let Ok(header) = set_file::read_header::<Header>(&changes) {
            claims
                .extend(header.context.file_roots().flat_map(|it| self.claims_to_write(&it.path)));
        }
        claims
    }

    pub(crate) fn claims_to_write(&self, folder: &Path) -> Vec<Claim> {
        let mut claims = vec![Claim::Write(self.viewer().map(str::to_owned), folder.into())];
        if self.parent.as_ref().is_some_and(|jail| jail.sees_the_hosts(folder)) {
            claims.push(Claim::Write(None, folder.into()));
        }
        claims
    }

    /// A jail's end waits for its requests, and so does `stop`.
    fn patience(&self) -> Patience {
        if self.parent.is_some() { Patience::Brief } else { Patience::Endless }
    }
}
