//! The calls that no crate wraps safely.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::AssertUnwindSafe;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::Pid;

pub(crate) fn checked(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(Errno::last().into()) } else { Ok(result) }
}

/// Ends this process without running the destructors and exit handlers that it was forked with.
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` touches no memory of this process and does not return.
    unsafe { libc::_exit(status) }
}

/// Fails unless the caller is its process's only thread. The call itself changes nothing.
fn require_one_thread() -> io::Result<()> {
    match nix::sched::unshare(CloneFlags::CLONE_VM) {
        // A container's filter may refuse the call. The launch then fails later, with the right fix.
        Err(nix::Error::EPERM) if std::fs::read_dir("/proc/self/task")?.count() == 1 => Ok(()),
        checked => Ok(checked?),
    }
}

/// Runs `task` and exits. Not even a panic returns to the code that this process was forked from.
fn run_and_exit(task: impl FnOnce()) -> ! {
    exit(std::panic::catch_unwind(AssertUnwindSafe(task)).is_err().into())
}

/// Runs `task` in a fork. No flag that shares anything is accepted. Returns a pidfd for it.
pub(crate) fn fork(flags: CloneFlags, task: impl FnOnce()) -> io::Result<OwnedFd> {
    if !(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_PARENT)
        .contains(flags)
    {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    require_one_thread()?;
    let flags = flags.bits() | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: RawFd = -1;
    // SAFETY: with one thread, no lock is held while memory is copied, so the child may run any
    // code. With no stack given, it goes on with its copy of this one, as after `fork`.
    if checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0, &raw mut pidfd, 0, 0) })? == 0 {
        run_and_exit(task);
    }
    // SAFETY: the kernel has just opened `pidfd`, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(pidfd) })
}

/// Runs `task` in a fork that starts in `cgroup`. With `is_root`, which takes a capability, that is
/// the root of a new cgroup namespace.
pub(crate) fn fork_into(cgroup: BorrowedFd, is_root: bool, task: impl FnOnce()) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    require_one_thread()?;
    // SAFETY: the struct holds only integers, and zero leaves each feature off.
    let mut request: libc::clone_args = unsafe { std::mem::zeroed() };
    request.flags = CLONE_INTO_CGROUP | if is_root { libc::CLONE_NEWCGROUP as u64 } else { 0 };
    request.exit_signal = libc::SIGCHLD as u64;
    request.cgroup = cgroup.as_raw_fd() as u64;
    // SAFETY: as in `fork`, no other thread holds a lock, and the child goes on with a copy of this
    // stack. The kernel only reads `request`.
    let pid = unsafe { libc::syscall(libc::SYS_clone3, &raw const request, size_of_val(&request)) };
    Ok(Pid::from_raw(checked(pid)? as i32).unwrap_or_else(|| run_and_exit(task)))
}

/// Memory for a stack, with a guard area below it, so that an overflow faults.
struct Stack {
    base: *mut libc::c_void,
    bytes: usize,
}

impl Stack {
    const GUARD_BYTES: usize = 64 << 10;

    fn new(usable_bytes: usize) -> io::Result<Self> {
        let (bytes, access) =
            (usable_bytes + Self::GUARD_BYTES, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: with no address given, the kernel picks one that nothing uses.
        let base =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) }?;
        let stack = Self { base, bytes };
        // SAFETY: the range is the start of that new mapping, to which nothing refers.
        unsafe { mm::mprotect(base, Self::GUARD_BYTES, MprotectFlags::empty()) }?;
        Ok(stack)
    }

    fn top(&self) -> *mut libc::c_void {
        self.base.wrapping_byte_add(self.bytes)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and the process that ran on it has left it.
        let _ = unsafe { mm::munmap(self.base, self.bytes) };
    }
}

/// Runs `task` in a process that shares this one's memory, and returns when that has called `exec`
/// or ended. It starts with every signal blocked, so that none of this program's handlers runs there.
///
/// # Safety
///
/// The process can be killed at any point of `task`, and what it wrote until then stays written.
/// Unless the caller knows that `task` finished, it must not use anything that `task` changes.
pub(crate) unsafe fn vfork(
    flags: CloneFlags,
    stack_bytes: usize,
    mut task: &mut dyn FnMut(),
) -> io::Result<Pid> {
    extern "C" fn enter(task: *mut libc::c_void) -> libc::c_int {
        // SAFETY: `task` points at the reference below, whose thread is suspended meanwhile.
        let task = unsafe { &mut *task.cast::<&mut dyn FnMut()>() };
        task();
        0
    }
    let stack = Stack::new(stack_bytes)?;
    let flags = flags.bits() | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: `CLONE_VFORK` suspends this thread, so the child is the only user of `stack`, of
    // `task` and of this thread's local storage, and all three outlive its use of them.
    let child = checked(unsafe { libc::clone(enter, stack.top(), flags, (&raw mut task).cast()) });
    // Setting a mask that was just read cannot fail.
    let _ = mask.thread_set_mask();
    Pid::from_raw(child? as i32).ok_or(io::ErrorKind::Other.into())
}

/// Starts a process that only waits to be killed, in a new user namespace. Any thread may call it.
pub(crate) fn spawn_namespace_holder() -> io::Result<nix::unistd::Pid> {
    let mut stack = vec![0; 64 << 10];
    let wait = Box::new(|| {
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        nix::unistd::pause();
        0
    });
    // SAFETY: the child has its own copy of memory and makes two system calls on a stack ample for
    // them, so it needs no lock that another thread may have held.
    Ok(unsafe {
        nix::sched::clone(wait, &mut stack, CloneFlags::CLONE_NEWUSER, Some(libc::SIGCHLD))
    }?)
}

/// Sheds the descriptors and variables that this process inherited, runs `main` and exits.
///
/// `main` gets `kept` under a new number. The standard streams become copies of it too, so that
/// nothing opened later lands on them. It is a plain function and its argument is plain data,
/// because a closure could carry a descriptor that is closed here.
pub(crate) fn start_afresh<T: Copy + 'static>(
    kept: BorrowedFd,
    argument: T,
    main: fn(OwnedFd, T),
) -> ! {
    const KEPT: RawFd = 3;
    let shed = || -> io::Result<OwnedFd> {
        require_one_thread()?;
        // SAFETY: there is one thread, as was just checked.
        unsafe { wipe_environment() };
        for number in 0..=KEPT {
            // SAFETY: the owner of the replaced descriptor never runs again: there is no other
            // thread, and this function does not return.
            checked(unsafe { libc::dup2(kept.as_raw_fd(), number) })?;
        }
        // SAFETY: as above, the owners of the closed descriptors never run again.
        checked(unsafe { libc::syscall(libc::SYS_close_range, KEPT + 1, RawFd::MAX, 0) })?;
        // SAFETY: `dup2` has just made this descriptor, and nothing else that will run owns it.
        let kept = unsafe { OwnedFd::from_raw_fd(KEPT) };
        rustix::io::fcntl_setfd(&kept, rustix::io::FdFlags::CLOEXEC)?;
        Ok(kept)
    };
    let Ok(kept) = shed() else { exit(1) };
    run_and_exit(|| main(kept, argument))
}

/// Overwrites this process's variables, so that `/proc` no longer shows them.
///
/// # Safety
///
/// The process must have one thread, since another could be reading a variable.
unsafe fn wipe_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
    }
    // SAFETY: no other thread reads them. `environ` is null or a null-terminated list of the
    // writable strings: those that `execve` made or, in a fork of PID 1, those that a `vfork` child
    // left on the heap for its command, which nothing owns.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        environ = std::ptr::null_mut();
    }
}

/// Sets `MOUNT_ATTR_*` flags on a tree of mounts. `id_map` is a user namespace.
pub(crate) fn set_mount_attributes(
    mount: BorrowedFd,
    attributes: u64,
    id_map: Option<BorrowedFd>,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes | id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: id_map.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (mount, size) = (mount.as_raw_fd(), size_of_val(&request));
    // SAFETY: the kernel only reads the empty path and `size` bytes of `request`, which outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const request, size)
    };
    checked(result).map(drop)
}

/// Installs a seccomp filter. With `listen`, returns the descriptor for its notifications.
pub(crate) fn install_filter(
    program: &[libc::sock_filter],
    listen: bool,
) -> io::Result<Option<OwnedFd>> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let listening =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let flags = if listen { listening } else { 0 };
    // SAFETY: `program` points at `len` instructions, which the kernel copies and does not write.
    let result = checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: with a listener asked for, the result is a new descriptor that nothing else owns.
    Ok(listen
        .then(|| unsafe { OwnedFd::from_raw_fd(result as RawFd) })
        .inspect(wake_on_one_processor))
}

/// A caller waits while its call is served, so both sides can take turns on one processor and need
/// not queue for another. Kernels before 6.6 refuse this, and are only slower.
fn wake_on_one_processor(listener: &OwnedFd) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: this request takes its flags by value, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

pub(crate) fn receive_notification(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the struct holds only integers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`, which `call` is.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
    })?;
    Ok(call)
}

pub(crate) fn answer_notification(
    listener: BorrowedFd,
    mut answer: libc::seccomp_notif_resp,
) -> io::Result<()> {
    // SAFETY: this request reads one `seccomp_notif_resp`, which `answer` is.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer)
    })
    .map(drop)
}

/// Stops ignoring the signals that this process's ancestors ignored.
pub(crate) fn reset_signal_actions() {
    for number in Signal::iterator() {
        // SAFETY: the default disposition runs no code in this process.
        let _ = unsafe { signal(number, SigHandler::SigDfl) };
    }
}

/// Sets whether the kernel reaps this process's children for it.
pub(crate) fn reap_automatically(automatic: bool) -> io::Result<()> {
    let disposition = if automatic { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs code in this process.
    unsafe { signal(Signal::SIGCHLD, disposition) }?;
    Ok(())
}

/// The `ptrace` requests that take a number and no address.
pub(crate) enum TraceRequest {
    Seize { options: i32 },
    RunToNextCall { signal: i32 },
}

pub(crate) fn trace(process: Pid, request: TraceRequest) -> io::Result<()> {
    let (request, data) = match request {
        TraceRequest::Seize { options } => (libc::PTRACE_SEIZE, options),
        TraceRequest::RunToNextCall { signal } => (libc::PTRACE_SYSCALL, signal),
    };
    // SAFETY: neither request reads or writes memory of this process.
    checked(unsafe { libc::ptrace(request, process.as_raw_pid(), 0_usize, data as usize) })
        .map(drop)
}

/// The system call that a traced process is stopped in, as the words of a `ptrace_syscall_info`.
pub(crate) fn traced_call(process: Pid) -> io::Result<[u64; 11]> {
    let mut words = [0; 11];
    let (pid, size) = (process.as_raw_pid(), size_of_val(&words));
    // SAFETY: the kernel writes at most `size` bytes to `words`, for which any bytes are valid.
    checked(unsafe { libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, pid, size, words.as_mut_ptr()) })?;
    Ok(words)
}
