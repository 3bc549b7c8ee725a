//! What only a Codex child is given.

use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_user};

fn task(host: &TestHost, script: &str, flags: &[&str]) -> Cmd {
    host.subjail(["codex", "run", "-t", script]).args(flags)
}

#[test]
fn no_secret_of_the_users_codex_set_up_enters_the_jail() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex(
            "mcp_servers.own = { command = 'false', env = { TOKEN = 'sk-made-up-2' } }",
        );
        let search =
            r#"grep -rlsa 'sk-made-u[p]-' ~ "$CODEX_HOME" /proc/[0-9]*/environ; echo searched"#;
        host.sh(search).ok().stdout_has("config.toml");
        let script = format!("RUN: {search}\nSAY: {{output}}");
        task(&host, &script, &["--text"]).ok().stdout_is("searched\n");
        assert_eq!(
            model.requests()[0].header("authorization"),
            Some(format!("Bearer {MODEL_KEY}").as_str())
        );
    });
}

#[test]
fn children_start_from_ready_databases_that_hold_nobodys_words() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let search = |folder| format!("grep -rqa 'PRIVAT[E]' {folder} && echo found || echo none");
        host.command("codex", ["exec", "--skip-git-repo-check", "PRIVATE"]).ok();
        host.sh(search("~/.codex/state_*")).ok().stdout_is("found\n");
        let look = format!("RUN: {}\nSAY: {{output}}", search("/.subjail/codex/databases"));
        task(&host, &format!("PRIVATE\n{look}"), &["--text"]).ok().stdout_is("found\n");
        task(&host, &look, &["--text"]).ok().stdout_is("none\n");
        assert_eq!(model.requests().len(), 5, "making the databases must not call the model");

        // A launcher's jail has them before any Codex has run in it.
        host.subjail(["wrap", "--", "ls", "/.subjail/codex/databases"]).ok().stdout_has("state_");
        assert_eq!(host.subjail(["list", "--json"]).ok().json().as_array().unwrap().len(), 3);
    });
}

#[test]
fn a_long_session_keeps_its_own_databases_and_outlives_damage_to_them() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let resume =
            |script: &str| host.subjail(["codex", "resume", "-s", "long", "--text", "-t", script]);
        let count =
            "RUN: cd /.subjail/codex/databases; echo >> turns; wc -l < turns\nSAY: {output}";
        task(&host, count, &["--name", "long"]).ok();
        for expected in [1, 1, 1, 1, 2, 3] {
            resume(count).ok().stdout_is(&format!("{expected}\n"));
        }
        task(&host, count, &["--text"]).ok().stdout_is("1\n");

        let damage = r#"cd "$0"/sessions/*/cache/* && rm -f ./*-wal ./*-shm &&
            for file in *.sqlite; do seq 5000 > "$file"; done"#;
        host.command("sh", ["-c", damage]).arg(host.store()).ok();
        resume("SAY: done").exits(1).stderr_has("database");
        resume("SAY: {first}").ok().stdout_has("wc -l");
        resume(count).ok().stdout_is("1\n");
        resume(count).ok().stdout_is("2\n");
        resume(count).args(["--disk", "1M"]).ok().stdout_is("1\n");
    });
}

#[test]
fn a_child_gets_instructions_skills_and_settings_but_no_project_config() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex("model = 'gpt-5.5'\nmodel_instructions_file = 'base.md'");
        host.write("~/.codex/base.md", "USER-BASE");
        host.write("~/.codex/AGENTS.md", "USER-RULES");
        host.write("AGENTS.md", "PROJECT-RULES");
        host.write(".codex/config.toml", "developer_instructions = 'PROJECT-CONFIG'");
        host.write("~/.codex/skills/one/SKILL.md", "---\nname: one\ndescription: SKILL-ONE\n---\n");
        host.write("~/dotfiles/two/SKILL.md", "---\nname: two\ndescription: SKILL-TWO\n---\n");
        host.symlink(host.path("~/dotfiles/two"), "~/.agents/skills/two");
        host.git_init();
        task(&host, "hello", &["--allow-host", "docs.example.test:443"]).ok();

        let request = &model.requests()[0];
        assert_eq!(request.json()["model"], "gpt-5.5");
        let told = [
            "USER-BASE",
            "USER-RULES",
            "PROJECT-RULES",
            "one/SKILL.md",
            "two/SKILL.md",
            "`read-only` jail",
        ];
        for text in told.into_iter().chain(["reach only: docs.example.test:443"]) {
            assert!(request.text().contains(text), "{text}");
        }
        for text in ["PROJECT-CONFIG", "spawn_agent", "Network access is enabled"] {
            assert!(!request.text().contains(text), "{text}");
        }
    });
}

#[test]
fn a_setting_reaches_codex_and_one_that_it_refuses_is_named() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        task(&host, "hello", &["-c", "developer_instructions=BE-BRIEF"]).ok();
        assert!(model.requests()[0].text().contains("BE-BRIEF"));
        task(&host, "hello", &["-c", "model_verbosity=3"])
            .exits(1)
            .stderr_has("check the `-c` flags");
    });
}

#[test]
fn bad_input_gets_a_cause_and_a_fix_before_anything_starts() {
    as_user(|bare| {
        task(bare, "hello", &[])
            .exits(125)
            .stderr_has("`codex` is not on `PATH`")
            .stderr_has("npm install");
        task(&bare.with_codex_installed(), "hello", &[]).exits(125).stderr_has("codex login");

        let (host, model) = bare.with_codex();
        host.write("notes.txt", "{");
        let mistakes: [(&[&str], &str); 10] = [
            (&["-d", "sub"], "`-d sub` is not an absolute path"),
            (&["-d", "/no/such/folder"], "/no/such/folder"),
            (&["-t", "two", "-T", "read-only"], "number of `-T` flags is 1"),
            (&["-t", " "], "task 2: the task is empty"),
            (&["-t", "two", "--name", "a", "--name", "a"], "`a` is given to two tasks"),
            (&["-s", "workspace-write"], "names a session here"),
            (&["-c", "sandbox_mode=danger-full-access"], "`sandbox_mode` cannot be set"),
            (&["--image", "notes.txt"], "image `notes.txt`"),
            (&["--output-schema", "notes.txt"], "line 1"),
            (&["-w", "--parent", "read-only"], "above `read-only`"),
        ];
        for (flags, cause) in mistakes {
            let output = task(&host, "hello", flags).exits(125);
            output.stderr_has(cause).stderr_has("\nhint: ");
            assert_eq!(output.json()["success"], false);
        }
        host.write("~/.codex/AGENTS.md", b"caf\xe9");
        task(&host, "hello", &[]).run().stderr_has("AGENTS.md").stderr_has("UTF-8");
        assert_eq!(model.requests().len(), 0);
    });
}
