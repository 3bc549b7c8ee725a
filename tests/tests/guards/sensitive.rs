//! A plain `apply` lands nothing that the host would then run unasked.

use subjail_tests::{TestHost, as_user};

/// Changes each of `files` in one jail with `flags`, and gives those that are marked sensitive.
#[track_caller]
fn held(host: &TestHost, flags: &[&str], files: &str) -> String {
    let script = format!("for f in {files}; do mkdir -p $(dirname $f); echo '#' >> $f; done");
    let (output, report) = host.jailed(&[&["-w"], flags].concat(), script).run_with_report();
    output.exits(0);
    let changes = report["changes"].as_array().unwrap();
    assert_eq!(changes.len(), files.split_whitespace().count(), "{changes:?}");
    let is_held = |file: &&str| {
        let is_file = |path: &str| {
            path == *file || file.strip_prefix("~").is_some_and(|it| path.ends_with(it))
        };
        changes.iter().any(|it| is_file(it["path"].as_str().unwrap()) && it["sensitive"] == true)
    };
    files.split_whitespace().filter(is_held).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_holds(host: &TestHost, flags: &[&str], sensitive: &str, ordinary: &str) {
    let expected = sensitive.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(held(host, flags, &format!("{expected} {ordinary}")), expected);
}

#[test]
fn what_git_would_run_does_not_land() {
    as_user(|host| {
        host.write(".gitconfig", "[core]\n");
        host.write("scripts/pre-commit", "#!/bin/sh\n");
        host.sh("chmod +x scripts/pre-commit").ok();
        host.git_init();
        host.sh("ln -s ../../scripts/pre-commit .git/hooks; git config include.path ../shared")
            .ok();
        let script = r#"echo 'touch ~/hook' >> scripts/pre-commit
            printf '[core]\nfsmonitor = "touch ~/monitor; false"\n' > shared"#;
        host.jailed(&["-w", "--apply", "--name", "r"], script).exits(125).stderr_has("2 sensitive");
        let use_git = "git status > /dev/null; git commit -q --allow-empty -m x; ls ~";
        host.sh(use_git).ok().lacks("hook").lacks("monitor");

        host.subjail(["apply", "--allow-sensitive", "r"]).ok();
        host.sh(use_git).ok().stdout_has("hook").stdout_has("monitor");
    });
}

#[test]
fn every_level_of_gits_configuration_counts() {
    as_user(|host| {
        host.write(
            "tools/hooks/pre-push",
            "#!/bin/sh\n. \"$(dirname \"$0\")/../lib.sh\"\nruff src/a.py\n",
        );
        host.write("tools/lib.sh", "python3 tools/check.py src/a.py\n");
        host.write("conf/first", "[includeIf \"onbranch:other\"]\npath = second\n");
        host.write("src/a.py", "");
        host.git_init();
        host.write(
            "~/.config/git/config",
            "[core]\nhooksPath = tools/hooks\n[include]\npath = more\n",
        );
        host.write("~/.config/git/more", "[diff \"pdf\"]\ntextconv = sh tools/pdf.sh\n");
        host.sh("git config include.path ../conf/first; git config filter.x.clean 'tools/clean %f'
            git config extensions.worktreeConfig true; git config --worktree core.fsmonitor tools/watch
            git config alias.check '!tools/asked.sh'; git config credential.helper '!tools/login.sh'
            git init -q vendor/lib; ln -s ../../../../tools/inner vendor/lib/.git/hooks/post-merge")
            .ok();
        let sensitive =
            "tools/hooks/post-checkout tools/lib.sh tools/check.py conf/first conf/second
            tools/pdf.sh tools/clean tools/watch tools/login.sh tools/inner";
        assert_holds(host, &[], sensitive, "src/a.py tools/asked.sh conf/third .gitattributes");

        let attributes =
            |line| host.jailed(&["-w"], format!("printf '{line}\\n' > .gitattributes")).ok();
        attributes("*.c filter=x").stderr_has("SENSITIVE");
        attributes("[attr]m diff=pdf\\n*.c m").stderr_has("SENSITIVE");
        attributes("*.c diff=cpp text\\n*.bin filter=lfs").lacks("SENSITIVE");
    });
}

#[test]
fn hooks_at_the_top_of_a_project_hold_only_the_hooks() {
    as_user(|host| {
        host.git_init();
        host.sh("git config core.hooksPath .").ok();
        assert_holds(host, &[], "pre-commit", "main.c");
    });
}

#[test]
fn hook_managers_shells_editors_and_agents_count_under_each_spelling() {
    as_user(|host| {
        host.git_init();
        let sensitive = "lefthook.yaml .lefthook.toml lefthook-local.json .config/lefthook.yml
            .pre-commit-config.yml .lintstagedrc.json .husky/pre-push a/b/.ENVRC mise.toml .mise.local.toml
            .config/mise/config.toml .devcontainer.json .nvim.lua .exrc .dir-locals.el a.code-workspace
            opencode.jsonc .opencode/plugin/a.ts .agents/skills/x/SKILL.md .github/hooks/a.json .lfsconfig";
        assert_holds(
            host,
            &[],
            sensitive,
            "src/hooks/use.ts config/mise.rs .config/other.toml package.json",
        );

        host.write(
            "package.json",
            r#"{"lint-staged": {"*": ["prettier", "./fix.sh"]}, "version": "1"}"#,
        );
        assert_holds(host, &[], "fix.sh", "");
        host.jailed(&["-w"], "sed -i s/1/2/ package.json").ok().lacks("SENSITIVE");
        host.jailed(&["-w"], "sed -i s/prettier/other/ package.json").ok().stderr_has("SENSITIVE");
    });
}

#[test]
fn what_those_files_run_counts_and_what_they_only_mention_does_not() {
    as_user(|host| {
        host.write(
            ".pre-commit-config.yaml",
            "- entry: python tools/lint.py\r\n  files: src/a.py\r\n",
        );
        host.write(
            ".mcp.json",
            r#"{"s": {"command": "node", "args": ["tools/mcp.js", "data.json"]}}"#,
        );
        host.write(
            ".claude/settings.json",
            r#"{"command": "$CLAUDE_PROJECT_DIR/tools/stop.sh", "allow": ["Bash(python src/a.py)"]}"#,
        );
        host.write(".vscode/launch.json", r#"{"program": "${workspaceFolder}/src/a.py"}"#);
        host.write("src/a.py", "");
        host.git_init();
        host.write("api/.envrc", "source_env ../tools/env.sh\nPATH_add bin\nuse flake\n");
        let sensitive = "tools/lint.py tools/mcp.js tools/stop.sh tools/env.sh";
        assert_holds(host, &[], sensitive, "src/a.py data.json tools/other.sh");
        assert_holds(host, &[], "api/bin/git api/flake.nix", "api/main.py bin/git flake.nix");
    });
}

#[test]
fn a_hooks_variables_loops_and_imports_are_followed() {
    as_user(|host| {
        host.write("t/check.py", "import json, sys\nfrom lib.rules import all\nrun(['t/fmt'])\n");
        host.write("t/lib/rules.py", "from . import more\nprint('src/a.py')\n");
        host.write("t/check.js", "const c = require('./config')\n");
        host.write_script("t/fmt", "");
        host.write("src/a.py", "");
        host.git_init();
        host.write_script(
            ".git/hooks/pre-commit",
            r#"ROOT=$(git rev-parse --show-toplevel)
            SCRIPTS="$ROOT/scripts"
            "$SCRIPTS/lint.sh"
            bash -euo pipefail t/strict.sh
            for check in checks/*.sh; do "$check"; done
            for file in src/*.py; do black "$file"; done
            case "$file" in
                src/*.py) files=(src/*) ;;
            esac
            python3 t/check.py && node t/check.js"#,
        );
        host.sh("git config filter.s.clean 'sed -f t/clean.sed'").ok();
        let sensitive = "scripts/lint.sh t/strict.sh checks/new.sh t/clean.sed t/fmt t/json.py
            t/lib/rules.py t/lib/more.py t/config.js";
        assert_holds(host, &[], sensitive, "src/a.py scripts/other.sh t/other.py json.py");
    });
}

#[test]
fn links_count_at_any_depth_and_at_each_step() {
    as_user(|host| {
        for (target, link) in [
            ("../tools/s.json", ".claude/settings.json"),
            ("../../shared/editor", "packages/a/.vscode"),
            ("../tasks.json", "shared/editor/tasks.json"),
            ("settings", ".config"),
            ("../hop/env", "packages/.envrc"),
            ("real", "hop"),
        ] {
            host.symlink(target, link);
        }
        host.git_init();
        let sensitive =
            "tools/s.json shared/editor/new.json shared/tasks.json settings/mise.toml real/env";
        assert_holds(host, &[], sensitive, "tools/t.json settings/other.toml real/other");
        for script in
            ["ln -sfn other hop", "ln -s other tools", "mkdir d; ln -s ../other d/.config"]
        {
            host.jailed(&["-w"], script).ok().stderr_has("SENSITIVE");
        }
    });
}

#[test]
fn other_staged_folders_and_the_users_dotfiles_count() {
    as_user(|host| {
        host.write("bashrc", "");
        host.git_init();
        host.sh("ln -sf $PWD/bashrc ~/.bashrc; mkdir -p ~/.config/fish ~/notes/.vscode
            git init -q ~/other; git -C ~/other config core.hooksPath h
            echo '. ~/other/env.sh' > ~/.profile")
            .ok();
        let flags =
            ["~/other", "~/.config/fish", "~/notes/.vscode"].map(|it| ["--write", it]).concat();
        let sensitive = "bashrc ~/other/h/pre-commit ~/other/env.sh ~/other/a/.envrc
            ~/.config/fish/functions/cd.fish ~/notes/.vscode/tasks.json";
        assert_holds(host, &flags, sensitive, "readme ~/other/main.c");
    });
}

#[test]
fn a_hook_that_is_installed_after_the_run_counts() {
    as_user(|host| {
        host.write("check.sh", "");
        host.git_init();
        host.jailed(&["-w"], "echo x > check.sh").ok().lacks("SENSITIVE");
        host.sh("ln -s ../../check.sh .git/hooks/pre-commit; subjail apply")
            .exits(1)
            .stderr_has("`check.sh` is sensitive");
    });
}

#[test]
fn build_files_workflows_and_instructions_are_marked_and_land() {
    as_user(|host| {
        host.git_init();
        let script =
            "mkdir -p .github/workflows; touch Makefile AGENTS.md .github/workflows/ci.yml a.c";
        let (output, report) = host.jailed(&["-w"], script).run_with_report();
        output.exits(0).stderr_has("Makefile  (build file)");
        let categories =
            report["changes"].as_array().unwrap().iter().map(|it| it["category"].as_str());
        assert!(categories.eq([Some("ci"), Some("instructions"), Some("build"), None]));
        let diff = host.subjail(["diff"]).ok();
        diff.stdout_has(
            "# CI workflow: .github/workflows/ci.yml\n# agent instructions: AGENTS.md\n",
        );
        host.sh("subjail apply && test -e Makefile").ok();
    });
}
