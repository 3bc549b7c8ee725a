//! Launches from a live launcher: `batch` with a command for each row.

use subjail_tests::{Cmd, TestHost};

use crate::measure::{Bench, peak_memory, print_memory, side, time};
use crate::{fixtures, peers};

fn command_rows(host: &TestHost, rows: usize, parallel: &str) -> Cmd {
    let (table, output) = (fixtures::table(host, rows), fixtures::new_output(host));
    host.subjail(["batch", &table, "--out", &output, "-p", parallel, "--", "/bin/true", "{n}"])
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    const ROWS: u32 = 200;
    let empty = fixtures::empty_home(host);
    let cases = [("1", host, ""), ("4", host, ""), ("4", &empty, ", with an empty home")];
    for (parallel, host, home) in cases {
        let workspace = host.workspace().display();
        let same_files = format!(
            "{} --overlay-src {workspace} --tmp-overlay {workspace}",
            peers::bwrap_same_files(host)
        );
        let [bwrap, same_files, unshare] = [peers::BWRAP, &same_files, peers::UNSHARE]
            .map(|jail| host.sh(format!("seq {ROWS} | xargs -n 1 -P {parallel} {jail} /bin/true")));
        bench.compare(
            &format!("time per row, {parallel} at once{home}"),
            5,
            [
                side("subjail batch", || time(&command_rows(host, ROWS as usize, parallel)) / ROWS),
                side("xargs with bubblewrap", || time(&bwrap) / ROWS),
                side("the same, given the same files", || time(&same_files) / ROWS),
                side("xargs with namespaces alone", || time(&unshare) / ROWS),
            ],
        );
    }
    let peaks = [1000, 10_000]
        .map(|rows| bench.scaled(rows))
        .map(|rows| (format!("{rows} rows"), peak_memory(&command_rows(host, rows, "4"))));
    print_memory("the launcher's peak memory", peaks.iter().map(|(name, peak)| (&**name, *peak)));
}
