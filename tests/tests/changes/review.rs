//! What `diff`, `show` and `list` put before a reader.

use subjail_tests::as_user;

#[test]
fn a_diff_has_renames_filters_and_a_stat() {
    as_user(|host| {
        host.sh("seq 20 > old; echo x > gone; echo x > mode").ok();
        let script = "mv old new; echo 21 >> new; rm gone; chmod 700 mode; mkdir empty";
        host.jailed(&["-w"], script).ok().stderr_has("renamed  old -> new");
        let diff = host.subjail(["diff"]).ok();
        diff.stdout_has("rename from old\nrename to new\n").stdout_has("# mode 644 -> 700: mode\n");
        diff.stdout_has("# new folder, mode 755: empty\n");
        host.subjail(["diff", "--", "gone"]).ok().stdout_has("-x").lacks("rename");
        let stat = host.subjail(["diff", "--stat"]).ok();
        stat.stdout_has("old => new | 1 +")
            .stdout_has("4 files changed, 1 insertion(+), 1 deletion(-)");
    });
}

#[test]
fn a_diff_serves_scripts_and_compares_two_runs() {
    as_user(|host| {
        host.sh("{ echo 'fn main() {'; seq 9 | sed 's/^/  /'; } > f").ok();
        host.jailed(&["-w", "--name", "a"], "sed -i s/8/a/ f; echo x | tee same > 'only a'").ok();
        host.jailed(&["-w", "--name", "b"], "sed -i s/8/b/ f; echo x > same").ok();
        host.subjail(["diff", "b"]).ok().stdout_has("@@ -6,5 +6,5 @@ fn main() {\n");
        host.subjail(["diff", "a", "--name-only"]).ok().stdout_is("f\nonly a\nsame\n");
        let between = host.subjail(["diff", "a..b", "--exit-code"]).exits(1);
        between.stdout_has("-  a\n+  b\n").stdout_has("deleted file").lacks("same");
        host.subjail(["diff", "a..b", "--exit-code", "--", "same"]).ok().stdout_is("");
        host.subjail(["diff", "a.."]).exits(125).stderr_has("name two runs");
    });
}

#[test]
fn several_runs_make_one_patch_that_git_applies() {
    as_user(|host| {
        host.sh("seq 5 > f").ok();
        host.jailed(&["-w", "--name", "one"], "sed -i s/1/one/ f; echo x > 'a b'").ok();
        host.jailed(
            &["-w", "--name", "two"],
            "sed -i s/4/four/ f; : > \"$(printf 'c\\033\\377')\"",
        )
        .ok();
        host.sh("subjail diff one two | git apply && ls -b && xargs < f")
            .ok()
            .stdout_is("a\\ b\nc\\033\\377\nf\none 2 3 four 5\n");
    });
}

#[test]
fn nothing_that_a_child_wrote_drives_the_terminal_or_hides() {
    as_user(|host| {
        let script =
            "printf 'evil\\r\\033[2Kfine \\342\\200\\256\\n#\\0\\n' > \"$(printf 'f\\033]0;x')\"";
        host.jailed(&["-w"], script).ok().lacks("\x1b");
        host.subjail(["show"]).ok().lacks("\x1b");
        let diff = host.subjail(["diff"]).env("TERM", "xterm").env("PAGER", "sed s/^/paged:/");
        let mut terminal = diff.terminal();
        terminal.expect("paged:\x1b[32m+evil\\r\\u{1b}[2Kfine \\u{202e}");
        terminal.wait().exits(0);
        assert!(!terminal.screen().contains("\x1b]"));
    });
}

#[test]
fn changes_that_the_host_would_run_are_held_back() {
    as_user(|host| {
        host.sh(
            "git init -q; git config core.hooksPath tools/hooks; mkdir agent; ln -s agent .claude",
        )
        .ok();
        for script in [
            "mkdir -p deep/.VSCode; echo x > deep/.VSCode/tasks.json",
            "echo x > agent/settings.json",
            "mkdir -p tools/hooks; echo x > tools/hooks/pre-commit",
            "git init -q inner",
            "git init -q --bare inner",
            "ln -s /etc/passwd out",
            "ln -s . here; ln -s here/.. out",
            "ln -s .git/hooks hooks",
        ] {
            host.jailed(&["-w", "--name", "sly"], script).ok().stderr_has("SENSITIVE");
            host.subjail(["diff", "sly"]).ok().stdout_has("# sensitive: ");
            host.subjail(["apply", "sly"]).exits(1).stderr_has("--allow-sensitive");
            host.sh("subjail apply --allow-sensitive sly && subjail undo && subjail discard sly")
                .ok();
        }
        host.jailed(&["-w", "--apply"], "mkdir d; ln -s ../agent d/inside").ok().lacks("SENSITIVE");
    });
}

#[test]
fn a_jail_sees_and_names_only_its_own_runs() {
    as_user(|host| {
        host.jailed(&["-w", "--name", "other"], "echo x > f").ok();
        let script =
            "! subjail diff other && ! subjail discard other && test -z \"$(subjail list)\" &&
            echo mine > g && subjail run -w --name other -- sh -c 'cat g > h'";
        host.jailed(&["-w", "--name", "parent"], script).ok();
        host.subjail(["list"]).ok().stdout_has("└─ ");
        host.subjail(["diff", "other"]).ok().stdout_has("b/f");

        let runs = host.subjail(["list", "--json"]).ok().json();
        host.subjail(["discard", "parent"]).ok();
        host.subjail(["apply", runs[2]["id"].as_str().unwrap()]).ok();
        host.sh("ls; cat h").ok().stdout_is("h\nmine\n");
    });
}
