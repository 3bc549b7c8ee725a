//! A store that is out of room loses no run that it kept, and no answer.

use std::fs::File;
use std::io;

use serde_json::json;
use subjail_tests::mcp::{Client, sh, text};
use subjail_tests::{TestHost, as_user, as_user_with};

fn with_small_store(body: impl FnOnce(&TestHost)) {
    as_user_with(
        |setup| setup.mount_tmpfs("~/disk", "size=2m,uid=4242,gid=4242"),
        |host| body(&host.with_env("SUBJAIL_HOME", host.path("~/disk/store"))),
    );
}

fn leave_free(host: &TestHost, pages: u64) {
    let mut filler = File::create(host.path("~/disk/filler")).unwrap();
    io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
    filler.set_len(filler.metadata().unwrap().len() - pages * 4096).unwrap();
}

#[test]
fn however_little_room_is_left_a_run_that_is_kept_is_named() {
    with_small_store(|host| {
        let mut client = Client::start(host, &["-w"]);
        let (mut said, mut usable) = (String::new(), Vec::new());
        for pages in 0..12 {
            leave_free(host, pages);
            let id = client.begin("run_command", sh("workspace-write", "echo x > new; seq 99999"));
            let result = client.answer(id)["result"].take();
            said += &result.to_string();
            let run = &result["structuredContent"];
            if run["changes"][0]["path"] == "new" {
                let shown = text(&run["stdout"]);
                assert!(
                    shown.contains("the store cannot keep them") && shown.ends_with("\n99999\n")
                );
                client.call("get_diff", json!({"ids": [run["id"]]}));
                usable.push(run["id"].clone());
            }
        }
        assert!((1..12).contains(&usable.len()), "the room must run from too little to enough");
        host.write("~/disk/filler", "");
        for run in host.subjail(["list", "--json"]).ok().json().as_array().unwrap() {
            assert!(said.contains(text(&run["id"])), "no answer names {run}");
        }
        client.leave();
        Client::start(host, &["-w"]).call("discard_changes", json!({"ids": usable}));
    });
}

#[test]
fn an_agent_whose_record_cannot_be_written_still_answers() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut client = Client::start(&host, &[]);
        client.sh("read-only", "true");
        let records = host.store().join("mcp");
        host.command("chmod", ["-R", "u-w"]).arg(&records).ok();
        let agent = client.call("spawn_agent", json!({"task": "SAY: kept"}));
        assert_eq!(client.finished(&agent)["final_message"], "kept");
        assert_eq!(client.call("list_agents", json!({}))["agents"][0]["id"], agent["id"]);

        host.command("chmod", ["-R", "u+w"]).arg(&records).ok();
        client.leave();
        assert_eq!(Client::start(&host, &[]).finished(&agent)["final_message"], "kept");
    });
}
