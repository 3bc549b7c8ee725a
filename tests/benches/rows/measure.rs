//! Takes interleaved samples, and prints medians and ratios.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use subjail_tests::{Cmd, TestHost};

pub struct Bench {
    pub host: TestHost,
    /// Fewer samples and smaller inputs: enough to see that a row works.
    pub quick: bool,
}

/// One side of a comparison.
pub struct Side<'a> {
    name: String,
    sample: Box<dyn FnMut() -> Duration + 'a>,
}

pub fn side<'a>(name: impl Into<String>, sample: impl FnMut() -> Duration + 'a) -> Side<'a> {
    Side { name: name.into(), sample: Box::new(sample) }
}

/// A side whose sample is one run of `command`, from spawn to exit.
pub fn command(name: impl Into<String>, command: Cmd) -> Side<'static> {
    side(name, move || time(&command))
}

impl Bench {
    /// A sample count or an input's size: a tenth of it in a quick run.
    pub fn scaled(&self, full: usize) -> usize {
        if self.quick { full.div_ceil(10) } else { full }
    }

    /// Writes dirty pages back, so that no side pays for the set-up.
    pub fn settle(&self) {
        rustix::fs::syncfs(fs::File::open(self.host.home()).unwrap()).unwrap();
    }

    /// Samples each side once per round, after a round to warm up. Ratios are to the first side.
    pub fn compare<'a>(&self, title: &str, rounds: usize, sides: impl Into<Vec<Side<'a>>>) {
        let mut sides = sides.into();
        let mut samples = vec![Vec::new(); sides.len()];
        let mut order: Vec<_> = (0..sides.len()).collect();
        let mut random = fastrand::Rng::with_seed(0);
        let rounds = self.scaled(rounds);
        for round in 0..=rounds {
            // The kernel tears a jail down after its exit; each side must meet that equally often.
            random.shuffle(&mut order);
            for &index in &order {
                let sample = (sides[index].sample)();
                samples[index].extend((round > 0).then_some(sample));
            }
        }
        let medians = sides.iter().zip(samples).map(|(side, all)| (&*side.name, median(all)));
        print_times(&format!("{title}; median of {rounds}"), medians);
    }
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

pub fn print_times<'a>(title: &str, times: impl IntoIterator<Item = (&'a str, Duration)>) {
    print(title, "ms", times.into_iter().map(|(name, time)| (name, time.as_secs_f64() * 1e3)));
}

pub fn print_memory<'a>(title: &str, sizes: impl IntoIterator<Item = (&'a str, u64)>) {
    print(title, "MB", sizes.into_iter().map(|(name, bytes)| (name, bytes as f64 / 1e6)));
}

pub fn print<'a>(title: &str, unit: &str, figures: impl IntoIterator<Item = (&'a str, f64)>) {
    println!("{title}");
    let mut first = None;
    for (name, figure) in figures {
        if figure == 0.0 {
            println!("  {name:<44} too short to sample");
            continue;
        }
        let ratio = figure / *first.get_or_insert(figure);
        println!("  {name:<44} {figure:>11.3} {unit:<4} {ratio:>8.2}x");
    }
}

fn start_silently(command: &Cmd) -> Child {
    let mut process = command.to_std();
    process.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn explain_failure(command: &Cmd) -> ! {
    panic!("a measured command failed; run again, it gives {}", command.clone().run())
}

pub fn time(command: &Cmd) -> Duration {
    let start = Instant::now();
    if !start_silently(command).wait().unwrap().success() {
        explain_failure(command);
    }
    start.elapsed()
}

/// The most that the command's own process held resident, its children aside.
pub fn peak_memory(command: &Cmd) -> u64 {
    let mut child = start_silently(command);
    let mut peak = 0;
    loop {
        peak = peak.max(memory(child.id().cast_signed(), "status", "VmHWM:"));
        match child.try_wait().unwrap() {
            Some(status) if status.success() => return peak,
            Some(_) => explain_failure(command),
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A figure in bytes from `/proc/PID/FILE`, or 0 once the process has ended.
pub fn memory(pid: i32, file: &str, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    value.map_or(0, |kilobytes| kilobytes.trim().parse::<u64>().unwrap() * 1024)
}

/// A figure summed over the processes whose program is called `name`.
pub fn memory_of_all(host: &TestHost, name: &str, file: &str, field: &str) -> u64 {
    let is_named = |command: &str| command.split(' ').next().unwrap_or_default().ends_with(name);
    let processes = host.processes().into_iter().filter(|process| is_named(&process.command));
    processes.map(|process| memory(process.pid, file, field)).sum()
}
