//! What subjail is for, from start to end. `packaging/check` runs this on each installed copy.

use subjail_tests::as_user;

#[test]
fn an_agent_fixes_a_test_in_a_jail_and_its_change_lands_after_review() {
    as_user(|host| {
        let output = host
            .with_codex_installed()
            .command(host.checkout().join("examples/fixer.sh"), [""; 0])
            .ok();
        assert_eq!(output.stdout.matches("FAIL add").count(), 2, "{}", output.stdout);
        assert!(output.stdout.ends_with("ok add\n"), "{}", output.stdout);
    });
}

#[test]
fn experiments_build_on_each_other_and_can_be_taken_back() {
    as_user(|host| {
        let output = host
            .with_codex_installed()
            .command(host.checkout().join("examples/experiment.sh"), [""; 0])
            .ok();
        output.stdout_has(" M src/add.sh\n M src/double.sh\n").stdout_has("as it was\n");
    });
}
