//! The changes of a run that is still going, frozen as they are now.

use std::path::Path;
use std::time::Duration;

use subjail_base::error::Context;
use subjail_base::report::{Phase, Work};
use subjail_base::{Error, Result};
use subjail_changes::set;

use super::{LiveRun, Store};

const POLL: Duration = Duration::from_millis(10);

/// Its files are deleted when it is dropped.
pub struct Checkpoint {
    /// It is never recorded, and so never listed.
    holder: LiveRun,
    pub work: Work,
}

impl Checkpoint {
    /// Holds a change set, as the folder of an ended run does.
    pub fn folder(&self) -> &Path {
        self.holder.folder()
    }
}

impl Store {
    /// `None` if the run has ended meanwhile, and is stored.
    pub fn checkpoint(&self, id: &str, with_ignored: bool) -> Result<Option<Checkpoint>> {
        let Some(record) = self.read_record(id) else { return Ok(None) };
        let (policy, label) = (&record.report.policy, record.report.label());
        if self.task(id).is_some_and(|task| task.phase == Phase::Queued) {
            let hint = format!("`subjail wait {label}` waits for it");
            return Err(Error::bad_input(
                format!("`{label}` is queued, and has not started"),
                hint,
            ));
        }
        // A run closes its entrance before it takes its scratch apart.
        let had_entrance = self.entrance(id).exists();
        let holder = self.create(None, &[])?;
        let copy = record.staging.checkpoint(holder.folder(), policy, with_ignored);
        let frozen =
            copy.and_then(|it| set::freeze(holder.folder(), &self.root, policy, &it, label));
        if self.is_running(id) && (!had_entrance || self.entrance(id).exists()) {
            let frozen = frozen.cannot_with(|| format!("read the changes of `{label}`"))?;
            return Ok(Some(Checkpoint { holder, work: frozen.work }));
        }
        while self.is_running(id) {
            std::thread::sleep(POLL);
        }
        self.adopt(id).map(|()| None)
    }
}
