//! Finds the cgroup to make a run's in.
//!
//! systemd's slices are systemd's alone. A run uses a unit that was delegated to its caller, or has
//! systemd make a scope for it, which goes when the jail's PID 1 does.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use procfs::{FromRead, ProcessCGroups};
use rustix::fs::{Access, access};
use subjail_shim::EmptyJail;

const HIERARCHY: &str = "/sys/fs/cgroup";
/// How long systemd has to move a process into a new scope.
const PATIENCE: Duration = Duration::from_secs(10);
const LIMIT_FILES: [&str; 5] = ["memory.max", "memory.high", "cpu.max", "io.max", "cpuset.cpus"];

pub(super) struct CgroupParent {
    pub folder: PathBuf,
    /// The lowest task limit of the caller's cgroups that the jail leaves.
    pub max_tasks: Option<u64>,
}

/// A scope takes some milliseconds, so only a run that `is_worth_a_scope` gets one.
pub(super) fn find(jail: &EmptyJail, id: &str, is_worth_a_scope: bool) -> io::Result<CgroupParent> {
    static IS_UNIFIED: LazyLock<bool> =
        LazyLock::new(|| Path::new(HIERARCHY).join("cgroup.controllers").exists());
    if !*IS_UNIFIED {
        return Err(io::Error::other("this host has no cgroup v2"));
    }
    let own = cgroup_of("self")?;
    let mut left = Vec::new();
    for folder in own.ancestors().take_while(|it| it.starts_with(HIERARCHY) && !is_systemds(it)) {
        if is_writable(folder) && has_controllers(folder) {
            return leaving(&left)
                .map(|max_tasks| CgroupParent { folder: folder.into(), max_tasks });
        }
        left.push(folder);
    }
    if !Path::new("/run/systemd/system").exists() {
        return Err(io::Error::other("no cgroup is delegated"));
    }
    // Whoever starts subjail in a unit of its own is asking for a cgroup.
    let alone = own_processes(&own);
    if let Some(processes) = alone.as_ref().filter(|_| is_writable(&own) && is_delegated(&own)) {
        return open_up(&own, processes)
            .map(|()| CgroupParent { folder: own.clone(), max_tasks: None });
    }
    if !is_worth_a_scope && alone.is_none() {
        return Err(io::Error::other("no cgroup is delegated, and the run sets no limit"));
    }
    // A user's scope stays within that user's slice.
    let is_users =
        |it: &&Path| name_of(it).starts_with("user@") || name_of(it).starts_with("user-");
    let is_left = |it: &&Path| *it != HIERARCHY && (is_root() || !is_users(it));
    let max_tasks = leaving(&own.ancestors().take_while(is_left).collect::<Vec<_>>())?;
    let pid = jail.pid().ok_or(io::ErrorKind::NotFound)?.to_string();
    let folder = start_scope(&format!("subjail-{id}.scope"), &pid)?;
    open_up(&folder, &[pid]).map(|()| CgroupParent { folder, max_tasks })
}

fn cgroup_of(process: &str) -> io::Result<PathBuf> {
    let ProcessCGroups(memberships) =
        FromRead::from_file(format!("/proc/{process}/cgroup")).map_err(io::Error::other)?;
    let unified = memberships.iter().find(|it| it.hierarchy == 0).ok_or(io::ErrorKind::NotFound)?;
    Ok(Path::new(HIERARCHY).join(unified.pathname.trim_start_matches('/')))
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A slice, or the top of the system's or a user's manager.
fn is_systemds(folder: &Path) -> bool {
    name_of(folder).ends_with(".slice") || folder.join("init.scope").exists()
}

fn is_writable(folder: &Path) -> bool {
    access(folder.join("cgroup.procs"), Access::WRITE_OK).is_ok()
}

/// systemd enables no controller below a unit, so a unit that has these was delegated.
fn has_controllers(folder: &Path) -> bool {
    let enabled = read(folder, "cgroup.subtree_control");
    enabled.contains("memory") && enabled.contains("pids")
}

/// Newer managers mark the cgroup. Older ones have to be asked.
fn is_delegated(unit: &Path) -> bool {
    let mut mark = [0];
    if rustix::fs::getxattr(unit, "user.delegate", &mut mark).is_ok() {
        return mark == *b"1";
    }
    let is_users = unit.ancestors().skip(1).any(|above| name_of(above).starts_with("user@"));
    let mut ask = Command::new("systemctl");
    ask.args(is_users.then_some("--user")).args([
        "show",
        "--value",
        "--property=Delegate",
        "--",
        name_of(unit),
    ]);
    ask.stdin(Stdio::null()).output().is_ok_and(|answer| answer.stdout.trim_ascii() == b"yes")
}

/// The processes in `folder`, if they are only this one and its children.
fn own_processes(folder: &Path) -> Option<Vec<String>> {
    let launcher = std::process::id().cast_signed();
    let parent_of =
        |pid| procfs::process::Process::new(pid).and_then(|it| it.stat()).map(|it| it.ppid);
    let is_own =
        |pid: i32| pid == launcher || parent_of(pid).is_ok_and(|parent| parent == launcher);
    let listed = read(folder, "cgroup.procs");
    listed.lines().map(|pid| pid.parse().is_ok_and(is_own).then(|| pid.to_owned())).collect()
}

/// A jail outside the `left` cgroups would be free of the limits that were put on its caller. Every
/// unit has a task limit, so that one is returned, for the run to take along.
fn leaving(left: &[&Path]) -> io::Result<Option<u64>> {
    let files = left.iter().flat_map(|folder| LIMIT_FILES.map(|file| (folder, file)));
    for (folder, file) in files {
        if read(folder, file).starts_with(|first: char| first.is_ascii_digit()) {
            return Err(io::Error::other(format!("{} sets {file}", folder.display())));
        }
    }
    Ok(left.iter().filter_map(|folder| read(folder, "pids.max").trim().parse().ok()).min())
}

/// The kernel enables controllers only in a cgroup that has no process of its own.
fn open_up(folder: &Path, processes: &[String]) -> io::Result<()> {
    let leaf = folder.join("supervisor");
    fs::create_dir_all(&leaf)?;
    processes.iter().try_for_each(|pid| fs::write(leaf.join("cgroup.procs"), pid))?;
    fs::write(folder.join("cgroup.subtree_control"), "+memory +pids")
}

fn start_scope(name: &str, pid: &str) -> io::Result<PathBuf> {
    let manager = [
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ];
    let mut call = Command::new("busctl");
    call.args((!is_root()).then_some("--user")).arg(format!("--timeout={}", PATIENCE.as_secs()));
    call.arg("call").args(manager).args([
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        name,
        "fail",
        "4",
    ]);
    call.args([
        "PIDs",
        "au",
        "1",
        pid,
        "Delegate",
        "b",
        "true",
        "TasksMax",
        "t",
        &u64::MAX.to_string(),
    ]);
    let answer =
        call.args(["CollectMode", "s", "inactive-or-failed", "0"]).stdin(Stdio::null()).output()?;
    if !answer.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(answer.stderr.trim_ascii())));
    }
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let folder = cgroup_of(pid)?;
        if folder.ends_with(name) {
            return Ok(folder);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::ErrorKind::TimedOut.into())
}
