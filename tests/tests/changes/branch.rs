//! `apply --branch`.

use subjail_tests::{TestHost, as_user};

use crate::git::in_each_format;

fn project(host: &TestHost) {
    host.sh("seq 30 > f; echo old > g").ok();
    host.git_init();
}

/// What a branch must leave alone.
fn checkout(host: &TestHost) -> String {
    let look = "git symbolic-ref HEAD; git rev-parse HEAD; git ls-files -s; git stash list
        find . -name .git -prune -o -type f -exec cksum {} + | sort";
    host.sh(look).ok().stdout
}

/// The subject of each commit that `branch` adds to `main`, and its changed lines, oldest first.
fn history(host: &TestHost, branch: &str) -> String {
    let log = format!("git log --reverse --format='# %s' -p -U0 main..{branch}");
    host.sh(format!("git fsck --strict >&2 && {log} | grep -E '^(#|[-+][^-+])' | xargs -d '\\n'"))
        .ok()
        .stdout
}

#[test]
fn a_branch_has_the_childs_commits_and_one_for_the_rest() {
    in_each_format(|host| {
        let script = "echo one > f; git commit -qam first; git rev-parse HEAD; echo two > new";
        let commit = host.jailed(&["-w", "--name", "r"], script).ok().stdout;
        let base = host.sh("git rev-parse HEAD").ok().stdout;
        host.sh("echo later > f; git commit -qam later; echo staged > g; git add g").ok();
        let before = checkout(host);
        host.subjail(["apply", "--branch", "topic/x", "-m", "the rest"])
            .ok()
            .stderr_has("2 commits");
        assert_eq!(history(host, "topic/x"), "# first -old +one # the rest +two\n");
        host.sh("git rev-parse topic/x^ topic/x^^").ok().stdout_is(&(commit + &base));
        assert_eq!(checkout(host), before);
        assert_eq!(host.report("r")["state"], "applied");

        host.subjail(["undo"]).ok().stderr_has("topic/x");
        host.sh("git for-each-ref --format='%(refname)'").ok().stdout_is("refs/heads/main\n");
        assert_eq!(checkout(host), before);
        assert_eq!(host.report("r")["state"], "pending");
    });
}

#[test]
fn a_branch_holds_none_of_the_users_uncommitted_edits() {
    as_user(|host| {
        project(host);
        host.sh("sed -i s/^2$/mine/ f; echo mine > g; git add g; echo mine > notes").ok();
        let script =
            "sed -i s/^15$/child/ f; git add -A; git commit -qm all; sed -i s/^29$/rest/ f";
        host.jailed(&["-w"], script).ok();
        host.subjail(["diff"]).ok().stdout_has("modified f\n").stdout_has("notes  (your own edit");
        host.subjail(["apply", "--branch", "b", "-m", "rest"]).ok();
        assert_eq!(history(host, "b"), "# all -15 +child # rest -29 +rest\n");

        for (name, script) in [("line", "sed -i s/mine/ours/ f"), ("file", "echo x >> notes")] {
            host.jailed(&["-w", "--name", name], script).ok();
            let refused = host.subjail(["apply", name, "--branch", "c"]).exits(1);
            refused.stderr_has("cannot be parted from your uncommitted edits");
        }
        host.sh("git branch --list c").ok().stdout_is("");
    });
}

#[test]
fn several_runs_make_one_branch() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "a"], "sed -i s/^2$/a/ f; git commit -qam a; echo a > g")
            .ok();
        host.jailed(&["-w", "--name", "b"], "sed -i s/^20$/b/ f; git commit -qam b").ok();
        host.jailed(&["-w", "--name", "c"], "echo c > g").ok();
        host.subjail(["apply", "a", "c", "--branch", "both"]).exits(1).stderr_has("conflicts");
        host.subjail(["apply", "a", "b", "--branch", "both", "-m", "rest"]).ok();
        assert_eq!(history(host, "both"), "# a -2 +a # b -20 +b # rest -old +a\n");
    });
}

#[test]
fn chosen_paths_go_onto_a_branch_and_the_rest_stays_pending() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "r"], "echo new > g; echo x > h").ok();
        host.subjail(["apply", "--branch", "b", "--dry-run", "--", "g"]).ok().stdout_has("+new");
        host.subjail(["apply", "--branch", "b", "--", "g"]).ok();
        assert_eq!(history(host, "b"), "# Run `sh -c 'echo new > g; echo x > h'` -old +new\n");
        host.subjail(["diff", "--name-only"]).ok().stdout_is("h\n");
    });
}

#[test]
fn a_branch_is_never_overwritten_nor_deleted_once_it_is_in_use() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w"], "echo new > g").ok();
        for name in ["main", "main/x"] {
            host.subjail(["apply", "--branch", name]).exits(125).stderr_has("exists already");
        }
        host.subjail(["apply", "--branch", "a..b"]).exits(125).stderr_has("a branch's name");
        host.sh("subjail apply --branch b && git switch -q b").ok();
        host.subjail(["undo"]).exits(1).stderr_has("checked out");
        host.sh("git commit -q --allow-empty -m more; git switch -q main").ok();
        host.subjail(["undo"]).exits(1).stderr_has("has moved");
    });
}

#[test]
fn the_check_of_a_branch_runs_on_that_branch() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w"], "echo new > g").ok();
        host.sh("echo later > later; git add -A; git commit -qm later; echo mine | tee f > notes")
            .ok();
        let apply = |check| host.subjail(["apply", "--branch", "b", "-m", "x", "--verify", check]);
        apply("test -e notes").exits(1);
        host.sh("git branch --list b").ok().stdout_is("");
        apply("ls; cat g; head -1 f; git log --format=%s")
            .ok()
            .stderr_has("f\ng\nnew\n1\nx\nStart\n");
        host.sh("cat f notes later").ok().stdout_is("mine\nmine\nlater\n");
    });
}

#[test]
fn a_sensitive_change_holds_a_branch_back() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w"], "echo x > .envrc").ok();
        host.subjail(["apply", "--branch", "b"]).exits(1).stderr_has("--allow-sensitive");
        host.subjail(["apply", "--branch", "b", "--allow-sensitive"]).ok();
    });
}

#[test]
fn an_ignored_file_that_the_child_committed_is_shown_and_checked() {
    as_user(|host| {
        host.write(".gitignore", ".vscode/\n");
        project(host);
        let script =
            "mkdir .vscode; echo a-task > .vscode/tasks.json; git add -f .vscode; git commit -qm x";
        host.jailed(&["-w"], script).ok();
        host.subjail(["diff"]).ok().stdout_has("# !     +a-task\n");
        host.subjail(["apply", "--branch", "b"])
            .exits(1)
            .stderr_has("`.vscode/tasks.json` is sensitive");
    });
}

#[test]
fn a_branch_keeps_the_files_that_its_run_could_not_see_or_change() {
    as_user(|host| {
        host.write("keys/a", "secret\n");
        host.sh("echo secret > hidden; echo locked > locked").ok();
        project(host);
        let flags = ["-w", "--hide", "hidden", "--hide", "keys", "--protect", "locked"];
        host.jailed(&flags, "echo new > g; git commit -qm x g").ok();
        host.sh("echo mine > locked").ok();
        let check = "grep new g && grep locked locked && ! grep -r secret hidden keys";
        let apply = host.subjail(["apply", "--branch", "b", "--verify", check]);
        apply.clone().exits(125).stderr_has("a protected file");
        host.sh("git stash -q").ok();
        apply.ok();
        assert_eq!(history(host, "b"), "# x -old +new\n");
    });
}

#[test]
fn a_branch_stores_files_as_git_add_would() {
    as_user(|host| {
        host.sh(
            "git init -q -b main; git lfs install --local; git config filter.up.clean 'tr a-z A-Z'",
        )
        .ok();
        host.write(".gitattributes", "*.bin filter=lfs -text\n*.txt text\n*.up filter=up\n");
        project(host);
        let script = "echo large > a.bin; printf 'x\\r\\n' > a.txt; echo low > a.up
            ln -s f link; echo x > tool; chmod +x tool; mv g moved";
        host.jailed(&["-w", "--name", "r"], script).ok();
        host.subjail(["apply", "--branch", "b"]).ok();
        host.sh("git cat-file --filters b:a.bin").ok().stdout_is("large\n");
        host.sh("subjail apply r && git add -A && git diff --cached --exit-code b").ok();
    });
}

#[test]
fn work_that_is_not_on_the_childs_head_arrives_beside_the_branch() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "r"], "echo aside > g; git stash -q; echo new > g").ok();
        host.subjail(["apply", "--branch", "b"]).ok().stderr_has("refs/subjail/r+stash");
        host.sh("git show b:g refs/subjail/r+stash:g").ok().stdout_is("new\naside\n");
    });
}

#[test]
fn a_branch_comes_from_every_shape_of_checkout() {
    as_user(|host| {
        host.write("sub/g", "old\n");
        project(host);
        host.sh("git worktree add -q ../linked; git clone -q --depth 1 file://$PWD ../shallow; git init -q ../empty").ok();
        for (index, folder) in ["sub", "../linked", "../shallow", "../empty"].iter().enumerate() {
            let host = host.with_workspace(host.path(folder));
            host.jailed(&["-w"], "echo new > g").ok();
            let branch = format!("b{index}");
            host.subjail(["apply", "--branch", &branch, "--verify", "grep new g"]).ok();
            host.sh(format!("git show {branch}:./g")).ok().stdout_is("new\n");
        }
        let host = host.with_workspace("~/plain");
        host.jailed(&["-w"], "echo new > g").ok();
        host.subjail(["apply", "--branch", "b"]).exits(125).stderr_has("git repository");
    });
}

#[test]
fn a_jail_makes_a_branch_in_its_own_scratch() {
    as_user(|host| {
        project(host);
        let script = "subjail run -w -- sh -c 'echo new > g' && subjail apply --branch b --verify 'grep new g'
            git show b:g; cat g";
        host.jailed(&["-w", "--name", "outer"], script).ok().stdout_is("new\nold\n");
        host.sh("git branch --list b").ok().stdout_is("");
        host.sh("subjail apply outer; git show refs/subjail/outer:g").ok().stdout_is("new\n");
    });
}

#[test]
fn a_branch_holds_nothing_that_the_user_had_only_staged() {
    as_user(|host| {
        host.write("h", "old\n");
        project(host);
        let mine = "git rm -q --cached g; echo mine > n; echo staged > h; git add n h; rm n
            echo mine > h";
        host.sh(mine).ok();
        host.jailed(&["-w"], "echo x >> f; git add f; git commit -qm c").ok();
        host.subjail(["apply", "--branch", "b"]).ok();
        assert_eq!(history(host, "b"), "# c +x\n");
    });
}

#[test]
fn a_branch_moves_a_submodule_only_if_the_child_did() {
    as_user(|host| {
        project(host);
        let set_up = "set -e; git clone -q . ../lib
            git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib
            git -C lib -c user.name=u -c user.email=u@example.com commit -q --allow-empty -m mine";
        host.sh(set_up).ok();
        host.jailed(&["-w"], "echo x >> f; git commit -qam c").ok();
        host.subjail(["apply", "--branch", "b"]).ok();
        assert_eq!(history(host, "b"), "# c +x\n");

        host.sh("git commit -qam moved").ok();
        host.jailed(&["-w"], "git -C lib checkout -q HEAD^; git commit -qam back").ok();
        host.subjail(["apply", "--branch", "c"]).ok();
        host.sh("git diff --name-only main c").ok().stdout_is("lib\n");
    });
}

#[test]
fn the_check_of_a_branch_sees_no_edit_that_git_was_told_to_skip() {
    as_user(|host| {
        host.write("far/h", "old\n");
        project(host);
        host.sh("git update-index --skip-worktree f; echo mine > f").ok();
        let check = |branch, check| {
            host.jailed(&["-w"], "echo new > g").ok();
            host.subjail(["apply", "--branch", branch, "--verify", check]).ok();
        };
        check("b", "grep -x 30 f");
        host.sh("seq 30 > f; git sparse-checkout set near; git update-index --skip-worktree f")
            .ok();
        host.write("f", "mine\n");
        check("sparse", "grep -x 30 f && test ! -e far");
    });
}

#[test]
fn the_check_of_a_branch_sees_no_edit_outside_the_workspace() {
    as_user(|top| {
        top.write("sub/g", "old\n");
        top.write("hidden", "secret\n");
        project(top);
        let host = top.with_workspace(top.path("sub"));
        host.jailed(&["-w", "--hide", "../hidden"], "echo new > g").ok();
        let apply = host.subjail(["apply", "--branch", "b", "--verify", "grep new g"]);
        for edit in ["echo mine > f", "echo mine > notes"] {
            top.sh(edit).ok();
            apply.clone().exits(125).stderr_has("outside the workspace");
            top.sh("git stash -qu").ok();
        }
        apply.ok();
    });
}
