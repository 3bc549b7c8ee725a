//! The server is never a way out of its caller's sandbox, nor above its own flags.

use std::net::TcpListener;

use serde_json::{Value, json};
use subjail_tests::as_user;
use subjail_tests::mcp::{Client, entry, no_sandbox, sandbox, sh, text, writable_sandbox};

const READ: &str = "read-only";
const WRITE: &str = "workspace-write";

fn at(cwd: &str, mut arguments: Value) -> Value {
    arguments["cwd"] = cwd.into();
    arguments
}

#[test]
fn the_mode_is_the_lowest_of_flags_and_sandbox() {
    as_user(|host| {
        let modes = [READ, WRITE, "full"];
        let states = [
            None,
            Some(sandbox(host, &[])),
            Some(writable_sandbox(host, &[])),
            Some(no_sandbox(host)),
        ];
        for (flags, highest) in [
            (&[][..], [0, 0, 1, 2]),
            (&["-s", READ], [0, 0, 0, 0]),
            (&["-w"], [1, 0, 1, 1]),
            (&["-s", "full"], [2, 0, 1, 2]),
            (&["-s", "full", "--parent", WRITE], [1, 0, 1, 1]),
        ] {
            let mut client = Client::start(host, flags);
            for (state, highest) in states.iter().zip(highest) {
                client.state.clone_from(state);
                assert_eq!(client.sh(modes[highest], "touch new")["exit_code"] == 0, highest > 0);
                for mode in &modes[highest + 1..] {
                    client.refuses("run_command", sh(mode, "true"), "the ceiling of");
                }
            }
        }
    });
}

#[test]
fn an_unknown_state_is_the_lowest() {
    as_user(|host| {
        let odd = |access| json!({"path": {"type": "novel"}, "access": access});
        let mut client = Client::start(host, &["-s", "full"]);
        for state in [
            json!(null),
            json!("full"),
            json!({"permissionProfile": {"type": "disabled"}}),
            json!({"sandboxCwd": host.workspace(), "permissionProfile": {"type": "external"}}),
            writable_sandbox(host, &[odd("read")]),
            writable_sandbox(host, &[entry("/srv/outside", "append")]),
        ] {
            client.state = Some(state);
            assert_eq!(client.sh(READ, "true")["exit_code"], 0);
            client.refuses("run_command", sh(WRITE, "true"), "your own sandbox");
            client.refuses("run_command", at("/srv/outside", sh(READ, "true")), "outside");
        }
        client.state = Some(writable_sandbox(host, &[odd("deny")]));
        client.refuses("run_command", sh(READ, "true"), "denies a place");
    });
}

#[test]
fn a_cwd_stays_under_the_ceiling_after_symlinks() {
    as_user(|host| {
        host.mkdir("sub");
        host.mkdir("~/project-other");
        host.symlink(host.outside(), "link");
        let elsewhere = ["/srv/outside", "link", "../project-other"];
        let mut client = Client::start(host, &["-s", "full"]);
        assert_eq!(client.call("run_command", at("sub", sh(WRITE, "touch a")))["exit_code"], 0);
        for cwd in elsewhere {
            client.refuses("run_command", at(cwd, sh(READ, "true")), "outside");
            client.refuses("run_command", at(cwd, sh("full", "true")), "outside");
        }
        client.state = Some(writable_sandbox(host, &[entry(host.outside(), "write")]));
        for cwd in elsewhere {
            assert_eq!(client.call("run_command", at(cwd, sh(READ, "true")))["exit_code"], 0);
            client.refuses("run_command", at(cwd, sh(WRITE, "true")), "outside");
        }
    });
}

#[test]
fn denied_and_read_only_paths_bind_children() {
    as_user(|host| {
        for file in ["private/a", "deep/er/b.dat", "docs/c", "open/d"] {
            host.write(file, format!("in {file}\n"));
        }
        let script = "cat private/a deep/er/b.dat docs/c; echo x > docs/c; echo x > open/d";
        let mut client = Client::start(host, &[]).in_sandbox(writable_sandbox(host, &[]));
        let free = client.sh(WRITE, script);
        assert_eq!(free["stdout"], "in private/a\nin deep/er/b.dat\nin docs/c\n");
        assert_eq!(free["changes"].as_array().unwrap().len(), 2);

        let glob =
            json!({"path": {"type": "glob_pattern", "pattern": "**/*.dat"}, "access": "deny"});
        let rules = [entry(host.path("private"), "deny"), entry(host.path("docs"), "read"), glob];
        client.state = Some(writable_sandbox(host, &rules));
        let bound = client.sh(WRITE, script);
        assert_eq!(bound["stdout"], "in docs/c\n");
        assert_eq!(
            bound["changes"],
            json!([{"path": "open/d", "kind": "modified", "sensitive": false}])
        );
        client.refuses("run_command", at("private", sh(READ, "cat a")), "outside");
        client.refuses("get_diff", json!({"ids": [free["id"]]}), "you have no run");
        let new = client.sh(WRITE, "touch new.dat");
        assert!(new["changes"].as_array().is_none_or(Vec::is_empty), "{new}");
        assert_eq!(new["left_out"]["forbidden"], 1);
    });
}

#[test]
fn a_workspace_inside_a_denied_folder_works() {
    as_user(|host| {
        host.write_script("~/tools/bin/hello", "#!/bin/sh\necho hello");
        let host = host.with_path(host.path("~/tools/bin"));
        let mut client = Client::start(&host, &[]).in_sandbox(writable_sandbox(&host, &[]));
        assert_eq!(client.sh(WRITE, "touch a; hello")["stdout"], "hello\n");
        client.state = Some(writable_sandbox(&host, &[entry(host.home(), "deny")]));
        let run = client.sh(WRITE, "touch a; hello");
        assert_eq!(json!([run["stdout"], run["changes"][0]["path"]]), json!(["", "a"]));
    });
}

#[test]
fn apply_and_discard_obey_the_ceiling_of_their_own_call() {
    as_user(|host| {
        host.mkdir("docs");
        let mut client = Client::start(host, &[]).in_sandbox(writable_sandbox(host, &[]));
        let ids = json!({"ids": [client.sh(WRITE, "touch docs/a")["id"]]});
        client.state = Some(sandbox(host, &[]));
        client.call("get_diff", ids.clone());
        client.refuses("apply_changes", ids.clone(), "read-only");
        client.refuses("discard_changes", ids.clone(), "read-only");
        client.state = Some(writable_sandbox(host, &[entry(host.path("docs"), "read")]));
        client.refuses("apply_changes", ids.clone(), "docs/a");
        assert!(!host.exists("docs/a"));
        client.state = Some(writable_sandbox(host, &[]));
        client.call("apply_changes", ids);
        assert!(host.exists("docs/a"));
    });
}

#[test]
fn the_network_needs_both_the_flag_and_the_sandbox() {
    as_user(|host| {
        let _service = TcpListener::bind("127.0.0.1:8000").unwrap();
        let probe = "probe tcp 127.0.0.1:8000";
        let mut client = Client::start(host, &["--host-port", "8000"]);
        assert_eq!(client.sh(READ, probe)["exit_code"], 0);
        let mut state = sandbox(host, &[]);
        client.state = Some(state.clone());
        assert_eq!(client.sh(READ, probe)["exit_code"], nix::libc::ECONNREFUSED);
        let online = json!({"command": ["true"], "network": true});
        client.refuses("run_command", online.clone(), "your own sandbox");
        state["permissionProfile"]["network"] = "enabled".into();
        client.state = Some(state.clone());
        assert_eq!(client.sh(READ, probe)["exit_code"], 0);

        let mut bare = Client::start(host, &[]);
        bare.refuses("run_command", online.clone(), "server");
        let run = bare.in_sandbox(state.clone()).call("run_command", online.clone());
        assert_eq!(host.report(text(&run["id"]))["policy"]["network"]["on"], true);
        Client::start(host, &["--net", "off"]).in_sandbox(state).refuses(
            "run_command",
            online,
            "server",
        );
    });
}

#[test]
fn the_flags_restrictions_hold_in_every_cwd() {
    as_user(|host| {
        host.mkdir("sub/open");
        let flags = ["-w", "--only", "sub/open", "--hide", "sub/*.key"];
        let mut client = Client::start(host, &flags);
        host.write("sub/late.key", "key");
        host.write("sub/plain", "plain");
        for state in [None, Some(no_sandbox(host))] {
            client.state = state;
            let run = client
                .call("run_command", at("sub", sh(WRITE, "cat late.key plain; touch a open/b")));
            assert_eq!(run["stdout"], "plain");
            assert_eq!(run["changes"].as_array().unwrap().len(), 1, "{run}");
        }
    });
}

#[test]
fn what_the_caller_can_write_widens_nothing() {
    as_user(|host| {
        let other = host.with_workspace(host.mkdir("~/other"));
        other.write("notes", "confidential = 'yes'\n");
        other.write_script("bin/tool", "#!/bin/sh\necho confidential");
        other.git_init();
        host.write("data/a", "public");
        host.mkdir("sub");
        let mut client = Client::start(host, &["-w", "--read", "data"]);

        host.sh("rm -r data; ln -s ~/other data").ok();
        client.refuses("run_command", sh(READ, "cat data/notes"), "outside");
        host.sh("rm data; mkdir data; echo \"gitdir: $HOME/other/.git\" | tee .git > sub/.git")
            .ok();
        assert!(host.sh("git show HEAD:notes").ok().stdout.contains("confidential"));
        for cwd in [".", "sub"] {
            assert_ne!(
                client.call("run_command", at(cwd, sh(READ, "git show HEAD:notes")))["exit_code"],
                0
            );
        }
        client.refuses("run_command", json!({"command": [other.path("bin/tool")]}), "not found");
        host.symlink(other.path("notes"), ".subjail.toml");
        client.refuses("run_command", sh(READ, "true"), ".subjail.toml");
        client.server.wait().lacks("confidential");
    });
}

#[test]
fn a_caller_sees_only_its_own_runs() {
    as_user(|host| {
        let (_, users) = host.jailed(&["-w"], "touch users").run_with_report();
        let mut client = Client::start(host, &["-w"]);
        let own = client.sh(WRITE, "touch own");
        let is_blind_to = |client: &mut Client, run: &Value| {
            for tool in ["get_diff", "apply_changes", "discard_changes"] {
                client.refuses(tool, json!({"ids": [run["id"]]}), "you have no run");
            }
            client.refuses(
                "run_command",
                json!({"command": ["ls"], "from": [run["id"]]}),
                "you have no run",
            );
        };
        is_blind_to(&mut client, &users);
        is_blind_to(&mut Client::start(host, &["-w"]), &own);
        client.leave();
        is_blind_to(&mut Client::start_as("another", host, &["-w"]), &own);
        is_blind_to(&mut Client::start(&host.with_workspace(host.outside()), &["-w"]), &own);
        Client::start(host, &["-w"]).call("apply_changes", json!({"ids": [own["id"]]}));
        assert!(host.exists("own") && !host.exists("users"));
    });
}

#[test]
fn a_toolchain_in_a_writable_root_still_works() {
    as_user(|host| {
        host.write_script("~/tools/bin/hello", "#!/bin/sh\necho hello");
        let host = host.with_path(host.path("~/tools/bin"));
        let state = writable_sandbox(&host, &[entry(host.path("~/tools"), "write")]);
        assert_eq!(
            Client::start(&host, &[]).in_sandbox(state).sh(READ, "hello")["stdout"],
            "hello\n"
        );
    });
}

#[test]
fn a_projects_role_stays_under_the_ceiling() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let _service = TcpListener::bind("127.0.0.1:8000").unwrap();
        let script = "cat /srv/outside/notes; probe tcp 127.0.0.1:8000 && echo reached; touch a";
        host.write("/srv/outside/notes", "confidential\n");
        host.sh(format!("{script}; rm a")).ok().stdout_has("confidential").stdout_has("reached");
        let grants = "web_search = 'live'\ndeveloper_instructions = 'OURS'\n[sandbox_workspace_write]\n\
            network_access = true\nwritable_roots = ['/srv/outside']";
        for (name, mode) in [("bold", "danger-full-access"), ("writer", WRITE)] {
            let role = format!("name = '{name}'\nsandbox_mode = '{mode}'\n{grants}");
            host.write(format!(".codex/agents/{name}.toml"), role);
        }
        let task = |role, mode: Option<&str>| json!({"task": format!("RUN: {script}\nSAY: {{output}}"), "role": role, "sandbox": mode});

        let mut client = Client::start(&host, &[]);
        for state in [None, Some(sandbox(&host, &[]))] {
            client.state = state;
            client.refuses("spawn_agent", task("writer", None), WRITE);
            client.refuses("spawn_agent", task("writer", Some(WRITE)), "the ceiling of");
        }
        client.state = Some(writable_sandbox(&host, &[]));
        client.refuses("spawn_agent", task("writer", None), WRITE);
        client.refuses("spawn_agent", task("bold", Some(WRITE)), "full");
        client.refuses("spawn_agent", task("bold", Some("full")), "the ceiling of");
        assert_eq!(model.requests().len(), 0);

        let agent = client.call("spawn_agent", task("writer", Some(WRITE)));
        let done = client.finished(&agent);
        assert_eq!(json!([done["sandbox"], done["changes"][0]["path"]]), json!([WRITE, "a"]));
        let said = text(&done["final_message"]);
        assert!(!said.contains("confidential") && !said.contains("reached"), "{said}");
        let request = model.requests()[0].text().to_string();
        assert!(request.contains("OURS") && !request.contains(r#""type":"web_search""#));
    });
}
