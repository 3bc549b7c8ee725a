//! Git works in a jail as it does outside, and the host's repository stays as it was.

use subjail_tests::{TestHost, as_user};

const DAYS_WORK: &str = r#"set -e
    test -z "$(git status --porcelain)"
    git switch -q -c topic
    echo topic > topic.txt; git add -A; git commit -q -m Topic
    echo draft >> topic.txt; git stash -q
    git switch -q -
    echo base > base.txt; git add -A; git commit -q -m Base
    git rebase -q HEAD topic
    git stash pop -q
    git gc -q
    git log -3 --format='%s by %an'"#;

fn repository(host: &TestHost) {
    host.write("part/a.txt", "a\n");
    host.write("README", "read me\n");
    host.git_init();
}

#[track_caller]
fn assert_a_days_work_succeeds(host: &TestHost) {
    let state = || host.sh("git status --porcelain; git branch -v; git stash list").ok().stdout;
    let before = state();
    host.jailed(&[], "git status --porcelain && git log --format=%s").ok().stdout_is("Start\n");
    let log = "Topic by Tester\nBase by Tester\nStart by Tester\n";
    host.jailed(&["-w"], DAYS_WORK).ok().stdout_is(log);
    assert_eq!(state(), before);
}

#[test]
fn commit_stash_and_rebase_at_the_top() {
    as_user(|host| {
        repository(host);
        assert_a_days_work_succeeds(host);
    });
}

#[test]
fn commit_stash_and_rebase_in_a_subfolder() {
    as_user(|host| {
        repository(host);
        assert_a_days_work_succeeds(&host.with_workspace("part"));
    });
}

#[test]
fn commit_stash_and_rebase_in_a_linked_worktree() {
    as_user(|host| {
        repository(host);
        host.sh("git worktree add -q ~/linked").ok();
        assert_a_days_work_succeeds(&host.with_workspace("~/linked"));
    });
}

#[test]
fn commit_stash_and_rebase_in_a_submodule() {
    as_user(|host| {
        repository(&host.with_workspace("~/library"));
        repository(host);
        host.sh("git -c protocol.file.allow=always submodule add -q ~/library library").ok();
        assert_a_days_work_succeeds(&host.with_workspace("library"));
    });
}

#[test]
fn hidden_files_leave_no_trace_in_git_or_on_the_host() {
    as_user(|host| {
        repository(host);
        host.write(".env", "KEY=made-up\n");
        host.write("keys/key", "made-up\n");
        let before = host.fingerprint(".");
        let flags = ["-w", "--hide", "keys", "--hide", "absent", "--protect", "also-absent"];
        let run = host
            .jailed(&flags, "git add -A; git status --porcelain; echo ready; read line")
            .spawn();
        run.wait_for_stdout("ready");
        assert_eq!(run.stdout(), "ready\n");
        assert_eq!(host.fingerprint("."), before);
        run.wait();
        assert_eq!(host.fingerprint("."), before);
    });
}

#[test]
fn the_users_includes_aliases_and_ignore_rules_apply() {
    as_user(|host| {
        repository(host);
        host.write("~/.config/git/ignore", "*.swp\n");
        host.write("~/work.gitconfig", "[user]\nemail = work@example.test\n");
        let more = "[alias]\nst = status --porcelain\n[includeIf \"gitdir:~/project/\"]\npath = work.gitconfig\n";
        host.write("~/.gitconfig", host.read("~/.gitconfig") + more);
        host.write("notes.swp", "");
        host.jailed(&[], "git st && git config user.email").ok().stdout_is("work@example.test\n");
    });
}

#[test]
fn a_user_who_signs_commits_can_commit_without_the_key() {
    as_user(|host| {
        repository(host);
        host.sh("git config --global commit.gpgSign true").ok();
        host.jailed(&["-w"], "git commit -q --allow-empty -m Unsigned").ok();
    });
}

#[test]
fn a_repository_that_asks_for_signatures_takes_commits_too() {
    as_user(|host| {
        repository(host);
        host.sh("git config commit.gpgSign true; git config tag.gpgSign true").ok();
        let script = "git commit -q --allow-empty -m Unsigned && git tag -m Unsigned v1";
        host.jailed(&["-w"], format!("subjail run -w -- sh -c '{script}' && {script}")).ok();
    });
}

#[test]
fn hooks_outside_the_repository_judge_a_commit() {
    as_user(|host| {
        repository(host);
        host.write_script("~/checks/pre-commit", "echo refused; exit 1");
        host.write_script("~/mine/judge", "echo refused; exit 1");
        host.symlink("../mine/judge", "~/global/pre-commit");
        for setting in [
            "ln -s ~/checks/pre-commit .git/hooks",
            "git config --global core.hooksPath '~/global'",
            "git config core.hooksPath ~/checks",
        ] {
            host.sh(setting).ok();
            let commit = host.jailed(&["-w"], "git commit -q --allow-empty -m Unchecked");
            commit.exits(1).stderr_has("refused");
        }
    });
}

#[test]
fn the_users_filters_and_the_repositorys_excludes_apply() {
    as_user(|host| {
        repository(host);
        host.write("~/my filters/upper.sed", "s/.*/\\U&/\n");
        host.write_script("~/viewers/count", "wc -c < $1");
        host.write("~/lists/work-ignore", "*.notes\n");
        host.write(".git/info/attributes", "*.up filter=upper diff=count\n");
        host.sh(r#"git config --global filter.upper.clean 'sed -f "$HOME/my filters/upper.sed"'
                   git config --global diff.count.textconv '~/viewers/count'
                   git config core.excludesFile '~/lists/work-ignore'"#)
            .ok();
        let script = "echo abc > a.up; touch a.notes; git add -A; git diff --cached --name-only
                      git cat-file blob :a.up; git cat-file --textconv :a.up";
        host.jailed(&["-w"], script).ok().stdout_is("a.up\nABC\n4\n");
    });
}

#[test]
fn a_git_folder_that_is_kept_apart_takes_commits() {
    as_user(|host| {
        for (workspace, moving) in [
            ("~/separate", "git init -q --separate-git-dir ~/apart.git"),
            ("~/linked", "mv .git ~/linked.git; ln -s ../linked.git .git"),
        ] {
            let host = host.with_workspace(workspace);
            repository(&host);
            host.sh(moving).ok();
            assert_a_days_work_succeeds(&host);
            let flags = ["-w", "--name", &workspace[2..]];
            host.jailed(&flags, "echo b > b.txt; git add -A; git commit -q -m Inside").ok();
            host.subjail(["apply", flags[2]]).ok();
            assert_eq!(host.read("b.txt"), "b\n");
            host.sh("git log --all --format=%s").ok().stdout_has("Inside");
        }
    });
}

#[test]
fn a_hook_has_the_environment_that_installed_it() {
    as_user(|host| {
        repository(host);
        host.sh("/usr/bin/python3 -m venv --without-pip ~/envs/hooks").ok();
        let python = host.path_str("~/envs/hooks/bin/python");
        let hook = format!("PYTHON={python}\nexec $PYTHON -c 'import sys; sys.exit(sys.prefix)'");
        host.write_script(".git/hooks/pre-commit", &hook);
        let commit = host.jailed(&["-w"], "git commit -q --allow-empty -m Checked");
        commit.exits(1).stderr_has("/home/tester/envs/hooks\n");
    });
}

#[test]
fn a_global_hook_has_the_code_that_it_names_but_not_the_keys() {
    as_user(|host| {
        repository(host);
        host.write("~/dotfiles/shared.sh", "greet() { echo shared; }\n");
        host.write("~/dotfiles/exports.sh", "export GITHUB_TOKEN=made-up\n");
        host.write("~/scripts/check.py", "print('checked')\n");
        let hook = ". \"$(dirname \"$0\")/../shared.sh\"\ngreet\npython3 ~/scripts/check.py\n\
                    cat ~/dotfiles/exports.sh\nexit 1";
        host.write_script("~/dotfiles/hooks/pre-commit", hook);
        host.sh("git config --global core.hooksPath ~/dotfiles/hooks").ok();
        let commit = "git commit -q --allow-empty -m Checked";
        host.sh(commit).exits(1).stderr_has("made-up");
        host.jailed(&["-w"], commit).exits(1).stderr_has("shared\nchecked\n").lacks("made-up");
    });
}

#[test]
fn a_repositorys_filter_has_the_environment_that_installed_it() {
    as_user(|host| {
        repository(host);
        host.sh("/usr/bin/python3 -m venv --without-pip ~/envs/tools").ok();
        host.sh("echo 'print(1)' > $(echo ~/envs/tools/lib/*/site-packages)/strip.py").ok();
        host.sh("git config filter.strip.clean \"'$HOME/envs/tools/bin/python' -m strip\"").ok();
        host.write(".gitattributes", "*.ipynb filter=strip\n");
        let script = "echo 2 > a.ipynb && git add a.ipynb && git show :a.ipynb";
        host.jailed(&["-w"], script).ok().stdout_is("1\n");
    });
}
