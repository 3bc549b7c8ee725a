//! `subjail review`: opening among 1,000 runs, and a diff of 100,000 lines.

use std::time::{Duration, Instant};

use subjail_tests::{Cmd, Terminal};

use crate::fixtures;
use crate::measure::{Bench, side, time};

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    let (runs, lines) = (bench.scaled(1000), bench.scaled(100_000));
    host.jailed(
        &["-w", "--name", "long"],
        format!("seq -f line%g {lines} > long; echo FINISH >> long"),
    )
    .ok();
    (1..runs).for_each(|_| _ = time(&host.jailed(&["-w"], "echo edited > new")));
    bench.settle();

    let (all, long) = (host.subjail(["review"]), host.subjail(["review", "long"]));
    let sides = [
        side("the table of runs", || until(&all, "COMMAND")),
        side("and the first diff", || until(&all, "+edited")),
    ];
    bench.compare(&format!("opening among {runs} runs"), 20, sides);

    let scroll = || {
        let mut terminal = long.clone().terminal();
        terminal.expect("+line1");
        let start = Instant::now();
        terminal.send("\rG");
        terminal.expect("FINISH");
        leave(terminal, start.elapsed())
    };
    let sides = [side("opening it", || until(&long, "+line1")), side("going to its end", scroll)];
    bench.compare(&format!("a diff of {lines} lines"), 20, sides);
}

/// From the start of `command` until its terminal shows `text`.
fn until(command: &Cmd, text: &str) -> Duration {
    let start = Instant::now();
    let mut terminal = command.clone().terminal();
    terminal.expect(text);
    leave(terminal, start.elapsed())
}

fn leave(mut terminal: Terminal, measured: Duration) -> Duration {
    terminal.send("\x03");
    terminal.wait().exits(0);
    measured
}
