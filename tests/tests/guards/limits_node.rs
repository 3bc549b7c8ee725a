//! `--memory` counts memory in use, so a runtime that reserves gigabytes of addresses still starts.

use subjail_tests::as_user;

#[test]
fn node_starts_under_a_small_limit_and_is_held_to_it() {
    as_user(|host| {
        let node = |code| host.subjail(["run", "--memory", "256M", "--", "node", "-e", code]);
        node("setTimeout(() => console.log('up'), 300)").ok().stdout_is("up\n");

        let hoard = "kept = Buffer.alloc(400 << 20, 1); setInterval(() => kept, 1000)";
        let (output, report) = node(hoard).run_with_report();
        output.exits(137);
        assert_eq!(report["outcome"], "memory");
    });
}
