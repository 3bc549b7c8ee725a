//! The layers that a new run works on.

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_changes::{Purpose, RootSpec, Staging, StagingParams};

use crate::Request;
use crate::admission::Admitted;
use crate::caller::Caller;
use crate::selection::inherit::Inheritance;
use crate::store::LiveRun;

impl Caller {
    /// Gives each root its base or snapshot, its `--from` layer and its scratch.
    pub(super) fn stage(
        &self,
        run: &LiveRun,
        wanted: Vec<RootSpec>,
        admitted: &Admitted,
        request: &Request,
    ) -> Result<Staging> {
        let policy = &admitted.policy;
        let is_writable = wanted.iter().any(|root| root.purpose != Purpose::Read);
        let params = StagingParams {
            run: run.folder(),
            store: self.host.store.root(),
            policy,
            repository: admitted.repository.as_ref(),
            files: admitted.files.as_deref(),
            is_fixed: is_writable || policy.scratch || request.agent.is_some() || request.wrap,
            snapshot: admitted.snapshot,
            delete: &|path| self.host.store.delete(path),
        };
        let mut staging = Staging::new(params, wanted)?;
        staging.is_throwaway = request.throwaway;
        if !request.from.is_empty() {
            let inheritance = Inheritance {
                catalog: &self.catalog()?,
                runs: &request.from,
                terms: request.terms.as_ref(),
                is_resumed: request.agent.as_ref().is_some_and(|agent| agent.resumes),
                policy,
            };
            inheritance.add_to(&mut staging, run.folder())?;
        }
        if staging.has_uncopied_files() {
            staging.started = run.mark_time().cannot("mark the run's start")?;
        }
        staging.make_scratch(run.folder()).cannot("create the run's scratch")?;
        Ok(staging)
    }
}
