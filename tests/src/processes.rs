//! The processes in the test's PID namespace.

/// A live process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// As in `ps`: `R`, `S`, `T` and so on.
    pub state: char,
    /// Its arguments, joined by spaces.
    pub command: String,
}

/// All but the harness's own and the zombies.
pub(crate) fn live() -> Vec<Process> {
    let harness = [1, std::process::id().cast_signed()];
    let describe = |process: procfs::process::Process| {
        let stat = process.stat().ok()?;
        let command = process.cmdline().ok()?.join(" ");
        Some(Process { pid: stat.pid, parent: stat.ppid, state: stat.state, command })
    };
    let all = procfs::process::all_processes().unwrap().flatten().filter_map(describe);
    all.filter(|process| process.state != 'Z' && !harness.contains(&process.pid)).collect()
}
