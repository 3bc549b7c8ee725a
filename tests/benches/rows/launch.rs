//! A cold launch of `/bin/true`, and the memory that a waiting jail holds.

use crate::measure::{Bench, command, memory_of_all, print_memory, side, time};
use crate::{fixtures, peers};

const TRUE: &str = "/bin/true";

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    bench.settle();
    let subjail = |flags| command("subjail", peers::subjail(host, flags).arg(TRUE));

    bench.compare(
        "read-only",
        300,
        [
            subjail(&[]),
            command("bubblewrap", peers::bwrap(host).arg(TRUE)),
            command("sandlock", peers::sandlock(host).arg(TRUE)),
            command("namespaces alone", peers::unshare(host).arg(TRUE)),
            command("no jail", host.command(TRUE, [""; 0])),
        ],
    );
    let same_files = peers::from_line(host, &peers::bwrap_same_files(host));
    bench.compare(
        "writable",
        300,
        [
            subjail(&["-w"]),
            side("bubblewrap --overlay", || time(&peers::bwrap_overlay(host).arg(TRUE))),
            side("bubblewrap, the same files", || {
                time(&peers::with_overlay(host, same_files.clone()).arg(TRUE))
            }),
            command("sandlock --workdir", peers::sandlock_workdir(host).arg(TRUE)),
        ],
    );
    let homes = [
        ("an empty home", fixtures::empty_home(host)),
        ("more tools, outside the home", fixtures::scattered_tools(host)),
    ];
    for (title, host) in &homes {
        bench.compare(
            &format!("read-only, {title}"),
            200,
            [
                command("subjail", peers::subjail(host, &[]).arg(TRUE)),
                command("bubblewrap", peers::bwrap(host).arg(TRUE)),
            ],
        );
        bench.compare(
            &format!("writable, {title}"),
            200,
            [
                command("subjail", peers::subjail(host, &["-w"]).arg(TRUE)),
                side("bubblewrap --overlay", || time(&peers::bwrap_overlay(host).arg(TRUE))),
            ],
        );
    }
    // Apart, since these leave the caches cold for whatever follows them.
    for (mode, writable) in [("read-only", &[][..]), ("workspace-write", &["."])] {
        bench.compare(
            &format!("{mode}, beside the agents' own sandboxes"),
            20,
            [
                command("subjail", peers::subjail(host, &["-s", mode]).arg(TRUE)),
                command("codex sandbox", peers::codex_sandbox(host, mode).arg(TRUE)),
                command("srt", peers::srt(host, writable).arg(TRUE)),
            ],
        );
    }

    let jails = [("subjail", peers::subjail(host, &["-w"])), ("bwrap", peers::bwrap_overlay(host))];
    let resident = jails.map(|(name, jail)| {
        let waiting = jail.args(["sh", "-c", "echo ready; read line"]).spawn();
        waiting.wait_for_stdout("ready");
        let bytes = memory_of_all(host, name, "status", "VmRSS:");
        waiting.wait();
        (name, bytes)
    });
    print_memory("resident memory of the launcher plus PID 1", resident);
}
