//! The cases of `limits.rs` that need Python, which the guest lacks.

use subjail_tests::as_user;

#[test]
fn memory_counts_after_the_main_thread_has_exited() {
    as_user(|host| {
        let script = r#"
import ctypes, os, sys, threading, time
def hold():
    while ") Z" not in open("/proc/self/stat").read(): time.sleep(0.01)
    held = b"x" * (int(sys.argv[1]) << 20)
    time.sleep(int(sys.argv[2]))
    os._exit(0)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(None)"#;
        host.write("hold.py", script);
        let hold = |what| host.jailed(&["--memory", "64M"], format!("python3 hold.py {what}"));
        hold("30 1").ok();
        hold("100 30").exits(137).stderr_has("--memory");
    });
}
