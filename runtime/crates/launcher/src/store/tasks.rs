//! A task's record, which is a file in its run's folder, and the folder of a group that is at work.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use subjail_base::report::{Phase, TaskRecord};

use super::{Listing, Store, is_id};

const RECORD: &str = "task";
const GROUP_PREFIX: &str = "group-";
/// How much of an answer a list of runs has.
const LISTED_ANSWER_CHARS: usize = 1000;

impl Store {
    pub fn new_group_id() -> String {
        format!("{GROUP_PREFIX}{}", super::new_id())
    }

    pub fn is_group_id(text: &str) -> bool {
        text.strip_prefix(GROUP_PREFIX).is_some_and(is_id)
    }

    /// The group's launcher holds a lock on it.
    pub fn group_folder(&self, group: &str) -> PathBuf {
        self.root.join("groups").join(group)
    }

    pub fn group_socket(&self, group: &str) -> PathBuf {
        self.group_folder(group).join("socket")
    }

    pub fn save_task(&self, run: &str, record: &TaskRecord) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.run_folder(run))?;
        draft.write_all(&serde_json::to_vec(record)?)?;
        draft.persist(self.run_folder(run).join(RECORD))?;
        Ok(())
    }

    /// The task of the run `id`, as it stands now.
    pub fn task(&self, id: &str) -> Option<TaskRecord> {
        let read = || -> Option<TaskRecord> {
            serde_json::from_slice(&fs::read(self.run_folder(id).join(RECORD)).ok()?).ok()
        };
        let task = read()?;
        let is_attended = match &task.group {
            _ if task.phase == Phase::Done => true,
            Some(group) => self.is_group_at_work(group),
            None => self.is_running(id),
        };
        if is_attended {
            return Some(task);
        }
        // The group may have finished the task, and ended, since the first look.
        let mut task = read()?;
        if task.phase != Phase::Done && task.group.is_some() {
            task.error.get_or_insert(format!("its launcher ended while it was {}", task.phase));
        }
        Some(TaskRecord { phase: Phase::Done, ..task })
    }

    /// Adds its task to each of `runs` that has one.
    pub fn add_tasks(&self, runs: &mut [Listing]) {
        let with_folder: HashSet<_> = self.ids_in("runs").collect();
        for run in runs.iter_mut().filter(|run| with_folder.contains(&run.id)) {
            run.task = self.task(&run.id).map(|task| TaskRecord {
                answer: task.answer.chars().take(LISTED_ANSWER_CHARS).collect(),
                ..task
            });
        }
    }

    fn is_group_at_work(&self, group: &str) -> bool {
        let folder = self.group_folder(group);
        match File::open(&folder).map(|folder| folder.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => true,
            Ok(Ok(())) => {
                // Its launcher was killed.
                let _ = fs::remove_dir_all(folder);
                false
            }
            _ => false,
        }
    }
}
