//! Codex children beside plain `codex exec` in its own sandbox, all on the scripted model.

use std::time::Duration;

use crate::measure::{Bench, command, peak_memory, print_memory, side, time};
use crate::{fixtures, peers};

const EDIT: &str = "RUN: echo edit >> src/0/0/0.txt";

pub fn run(bench: &Bench) {
    let (host, model) = bench.host.with_codex();
    model.stop_recording();
    fixtures::repository(&host, 500);
    let codex = peers::native_codex(&host);

    for (title, count) in [("one turn that edits a file", 1), ("six such children at once", 6)] {
        let jailed = host.subjail(["codex", "run", "-w"]).args(["-t", EDIT].repeat(count));
        let exec =
            format!("seq {count} | xargs -P 6 -I % {codex} exec -s workspace-write '{EDIT}'");
        let plain = || {
            let time = time(&host.sh(&exec));
            // Codex exits 0 even if its sandbox ran nothing.
            host.sh("! git diff --quiet && git checkout -q .").ok();
            time
        };
        let results = jailed.clone().ok().json();
        assert_eq!(results["results"][0]["run"]["changes"][0]["kind"], "modified", "{results}");
        bench.compare(
            title,
            30 / count.min(3),
            [command("subjail codex run", jailed), side("codex exec", plain)],
        );
    }

    // The shell's own clock leaves the start of `wrap` itself out.
    let start = |codex: &str| {
        format!(
            "s=${{EPOCHREALTIME/./}}; {codex} exec hello >/dev/null && echo $((${{EPOCHREALTIME/./}} - s))"
        )
    };
    let timed = |shell: subjail_tests::Cmd| {
        move || Duration::from_micros(shell.clone().ok().stdout.trim().parse().unwrap())
    };
    // Both sides start the same file, since npm's script costs more than the stand-in does.
    for (way, program) in [("Codex's binary", &*codex), ("npm's script", "codex")] {
        let wrapped = host.subjail(["wrap", "--", "bash", "-c", &start(program)]);
        let plain = host.command("bash", ["-c", &start(program)]);
        bench.compare(
            &format!("a turn with no tool call, started by {way}"),
            20,
            [side("through wrap's stand-in", timed(wrapped)), side("codex exec", timed(plain))],
        );
    }

    let peaks = [50, 500].map(|rows| bench.scaled(rows)).map(|rows| {
        let (table, output) = (fixtures::table(&host, rows), fixtures::new_output(&host));
        let batch = ["batch", &table, "--out", &output, "-p", "6", "--instruction", "SAY: {n}"];
        (format!("{rows} Codex rows"), peak_memory(&host.subjail(batch)))
    });
    print_memory("the launcher's peak memory", peaks.iter().map(|(name, peak)| (&**name, *peak)));
}
