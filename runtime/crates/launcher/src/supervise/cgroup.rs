//! A run's cgroup v2. Its processes are in a leaf, so that the cgroups of nested runs can lie beside
//! that leaf, under the same limits.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use subjail_policy::Limits;

use super::sample::{Sample, number_after};

const PREFIX: &str = "subjail-";
const LEAF: &str = "jail";
/// The most that `pids.max` takes.
const MAX_PIDS: u64 = 4 << 20;

/// Removed when dropped. If the launcher dies, the jail's PID 1 removes it.
pub(super) struct Cgroup {
    folder: PathBuf,
    /// Locked, so that no other launcher takes the cgroup for abandoned.
    lock: File,
}

impl Cgroup {
    pub fn create(above: &Path, id: &str, limits: Limits) -> io::Result<Self> {
        let folder = above.join(format!("{PREFIX}{id}"));
        fs::create_dir(&folder)?;
        let cgroup = Self { lock: File::open(&folder)?, folder };
        cgroup.lock.try_lock()?;
        if let Some(bytes) = limits.memory_bytes {
            cgroup.set("memory.max", &bytes.to_string())?;
            cgroup.set("memory.oom.group", "1")?;
            // The file is missing on a kernel that does not account for swap.
            if let Err(error) = cgroup.set("memory.swap.max", "0") {
                log::debug!("the cgroup's swap is not limited: {error}");
            }
        }
        if let Some(tasks) = limits.processes {
            cgroup.set("pids.max", &tasks.min(MAX_PIDS).to_string())?;
        }
        cgroup.set("cgroup.subtree_control", "+memory +pids")?;
        fs::create_dir(cgroup.leaf())?;
        Ok(cgroup)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn leaf(&self) -> PathBuf {
        self.folder.join(LEAF)
    }

    /// What the jail alone uses. File pages that the kernel can drop are left out.
    pub fn sample(&self) -> Sample {
        let memory = self.read("jail/memory.stat");
        Sample {
            memory_bytes: number_after(&memory, "anon") + number_after(&memory, "shmem"),
            processes: self.read("jail/pids.current").trim().parse().unwrap_or(0),
            cpu_time: Duration::from_micros(number_after(
                &self.read("jail/cpu.stat"),
                "usage_usec",
            )),
            disk_bytes: 0,
        }
    }

    pub fn ran_out_of_memory(&self) -> bool {
        number_after(&self.read("jail/memory.events"), "oom_kill") > 0
    }

    /// Older kernels count a refusal where the fork was, and newer ones where the limit is.
    pub fn refused_a_fork(&self) -> bool {
        ["jail/pids.events", "pids.events"]
            .iter()
            .any(|file| number_after(&self.read(file), "max") > 0)
    }

    /// Removes the empty cgroups beside this one whose launcher and PID 1 were both killed.
    pub fn sweep_abandoned(&self) {
        let beside = self.folder.parent().and_then(|above| above.read_dir().ok());
        for entry in beside.into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok())
            {
                let _ = subjail_shim::cgroup::remove(&entry.path());
            }
        }
    }

    fn set(&self, file: &str, value: &str) -> io::Result<()> {
        fs::write(self.folder.join(file), value)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = subjail_shim::cgroup::remove(&self.folder);
    }
}
