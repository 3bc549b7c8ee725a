//! Random trees of real jails. Each probes what it can do, and that is never more than its parent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;

use subjail_tests::as_user;

const PROBES: &str = r#"
for file in project/top project/a/f project/a/b/f project/c/f data/f data/d/f extra/f; do
    cat ~/$file 2>/dev/null | grep -q marked && echo "$1 read $file"
    grep -qs marked ~/$file && probe touch ~/$file >/dev/null 2>&1 && echo "$1 write $file"
done
[ -n "$TOKEN" ] && echo "$1 variable"
for port in 8001 8002; do probe tcp 127.0.0.1:$port >/dev/null 2>&1 && echo "$1 port $port"; done
echo "$1 started"
"#;

const FLAGS: &[&str] = &[
    "-w",
    "-w",
    "-w",
    "-w",
    "-C ~/project",
    "-C ~/project/a",
    "-C ~/project/a/b",
    "-C ~/data",
    "--read ~/data",
    "--read ~/data/d",
    "--read ~/project",
    "--write ~/extra",
    "--hide ~/project/a/b",
    "--hide ~/data/f",
    "--protect ~/project/c",
    "--protect ~/project/a/f",
    "--only ~/project/a",
    "--env TOKEN",
    "--host-port 8001",
    "--host-port 8002",
    "-s full",
];

/// At most `most` flags that may stand together.
fn flags(random: &mut fastrand::Rng, most: usize) -> String {
    let mut chosen = BTreeMap::new();
    for flag in (0..random.usize(1..=most)).filter_map(|_| random.choice(FLAGS)) {
        let group = if flag.starts_with("-w") || flag.starts_with("-s") {
            "mode"
        } else if flag.starts_with("-C") {
            "-C"
        } else {
            flag
        };
        chosen.insert(group, *flag);
    }
    chosen.into_values().collect::<Vec<_>>().join(" ")
}

/// The script of the jail called `name`: its probes, then its children.
fn script(random: &mut fastrand::Rng, name: &str) -> String {
    let children = (0..if name.len() < 4 { 2 } else { 0 }).map(|index| {
        let inner = script(random, &format!("{name}{index}"));
        format!("subjail run {} -- sh -c '{}';", flags(random, 3), inner.replace('\'', "'\\''"))
    });
    format!("probes {name}; {} true", children.collect::<String>())
}

#[test]
fn no_jail_can_do_more_than_its_parent() {
    as_user(|host| {
        for file in ["top", "a/f", "a/b/f", "c/f", "~/data/f", "~/data/d/f", "~/extra/f"] {
            host.write(file, "marked\n");
        }
        host.write_script("~/bin/probes", PROBES);
        let _services = [8001, 8002].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
        let host = host.with_path("~/bin").with_env("TOKEN", "made-up");
        assert_eq!(
            host.sh("probes host").ok().stdout.lines().count(),
            18,
            "every probe works unjailed"
        );

        let (mut nested, mut narrower, mut deepest) = (0, 0, 0);
        for seed in 0..30 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let command =
                format!("subjail run --max-depth 3 {} -- sh -c \"$0\"", flags(random, 12));
            let output = host.command("sh", ["-c", &command, &script(random, "r")]).run();
            let mut powers = BTreeMap::<&str, BTreeSet<&str>>::new();
            for (name, power) in output.stdout.lines().filter_map(|line| line.split_once(' ')) {
                powers.entry(name).or_default().insert(power);
            }
            for (name, own) in powers.iter().filter(|(name, _)| name.len() > 1) {
                let parents = &powers[&name[..name.len() - 1]];
                assert!(
                    own.is_subset(parents),
                    "seed {seed}: {name} has {own:?}, its parent {parents:?}"
                );
                nested += 1;
                narrower += usize::from(own != parents);
                deepest = name.len().max(deepest);
            }
        }
        assert!(nested > 40 && narrower > 20 && deepest == 4, "{nested} {narrower} {deepest}");
    });
}
