//! `apply_changes` with a check, and onto a branch.

use serde_json::json;
use subjail_tests::mcp::{Client, entry, is_running, writable_sandbox};
use subjail_tests::{as_user, wait_until};

const WRITE: &str = "workspace-write";

#[test]
fn an_apply_runs_its_own_check_and_the_saved_one() {
    as_user(|host| {
        host.write("~/.config/subjail/config.toml", "[defaults]\nverify = 'test ! -e broken'");
        let mut client = Client::start(host, &["-w"]);
        let id = client.sh(WRITE, "echo x > broken")["id"].clone();
        client.refuses("apply_changes", json!({"ids": id, "verify": "true"}), "failed");

        let id = client.sh(WRITE, "echo the reason > new")["id"].clone();
        client.refuses("apply_changes", json!({"ids": id, "verify": "! cat new"}), "the reason");
        client.refuses("apply_changes", json!({"ids": id}), "failed the check");
        let endless = client.begin("apply_changes", json!({"ids": id, "verify": "sleep 600"}));
        wait_until("the check runs", || is_running(host, "sleep 600"));
        client.notify("notifications/cancelled", json!({"requestId": endless}));
        wait_until("the check has ended", || !is_running(host, "sleep 600"));
        assert!(!host.exists("new") && !host.exists("broken"));
        client.call("apply_changes", json!({"ids": id, "verify": "test -s new"}));
        assert!(host.exists("new"));
    });
}

#[test]
fn a_branch_is_made_only_for_a_caller_that_may_write_to_git() {
    as_user(|host| {
        host.git_init();
        let mut client = Client::start(host, &["-w"]);
        let id = client.sh(WRITE, "echo x > new")["id"].clone();
        let arguments = json!({"ids": id, "branch": "b", "message": "Add it", "verify": "ls new"});
        client.state = Some(writable_sandbox(host, &[entry(host.path(".git"), "read")]));
        client.refuses("apply_changes", arguments.clone(), "may not write");
        host.sh("git branch --list b").ok().stdout_is("");
        client.state = None;
        assert_eq!(client.call("apply_changes", arguments)["branch"], "b");
        host.sh("git log -1 --format=%s b; git show b:new; ls").ok().stdout_is("Add it\nx\n");
    });
}

#[test]
fn a_snapshot_is_taken_if_a_call_or_a_saved_setting_asks() {
    as_user(|host| {
        host.write(".gitignore", "deps/\n");
        host.git_init();
        let mut client = Client::start(host, &["-w"]);
        // An ignored file shows through from the host, unless the jail has a snapshot.
        let mut sees_an_edit = |snapshot: bool| {
            host.write("deps/library", "old");
            let jail = client.call("open_jail", json!({"sandbox": WRITE, "snapshot": snapshot}));
            host.write("deps/library", "new");
            let look = json!({"jail": jail["id"], "command": ["cat", "deps/library"]});
            client.call("run_command", look)["stdout"] == "new"
        };
        assert!(sees_an_edit(false) && !sees_an_edit(true));
        host.write(".subjail.toml", "snapshot = true");
        assert!(!sees_an_edit(false));
        host.write(".subjail.toml", "");
        host.write("~/.config/subjail/config.toml", "[defaults]\nsnapshot = true");
        assert!(!sees_an_edit(false));
    });
}
