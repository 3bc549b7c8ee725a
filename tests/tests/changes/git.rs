//! Commits, ignore rules and the shapes that a repository can have.

use subjail_tests::{TestHost, as_user, as_user_with};

const COMMIT: &str = "echo child >> f && git add -A && git commit -qm 'from the jail'";

fn repository(host: &TestHost) {
    host.write("f", "old\n");
    host.write("sub/f", "old\n");
    host.git_init();
}

/// Runs `test` in a home of its own with git's usual formats, then with SHA-256 and reftables.
pub fn in_each_format(test: impl Fn(&TestHost)) {
    as_user(|host| {
        for (hash, refs) in [("sha1", "files"), ("sha256", "reftable")] {
            let host = host.with_env("HOME", host.mkdir(format!("~/{hash}")));
            let host =
                host.with_env("GIT_DEFAULT_HASH", hash).with_env("GIT_DEFAULT_REF_FORMAT", refs);
            let host = host.with_workspace("~/project");
            repository(&host);
            host.sh("git rev-parse --show-object-format --show-ref-format")
                .ok()
                .stdout_is(&format!("{hash}\n{refs}\n"));
            test(&host);
        }
    });
}

/// Commits in `inner` from a jail on `host`, and expects the commit as a ref there.
fn commit_arrives(host: &TestHost, inner: &str, name: &str) {
    let git = |arguments: &str| host.sh(format!("cd {inner} && git {arguments}"));
    let state =
        || git("log -1 --format=%H && git branch && git ls-files -s && git stash list").ok().stdout;
    let before = state();
    host.jailed(&["-w", "--name", name], format!("cd {inner} && {COMMIT}")).ok();
    host.subjail(["diff", name]).ok().stdout_has("from the jail").lacks("a/.git");
    let subject = format!("log -1 --format=%s refs/subjail/{name} --");
    git(&subject).exits(128);

    host.subjail(["apply", name]).ok();
    git(&subject).ok().stdout_is("from the jail\n");
    git("fsck --strict").ok();
    assert_eq!(host.read(format!("{inner}/f")), "old\nchild\n");
    assert_eq!(state(), before);
    host.subjail(["undo"]).ok();
    git(&subject).exits(128);
}

#[test]
fn commits_arrive_from_every_shape_of_checkout() {
    in_each_format(|host| {
        commit_arrives(host, ".", "top");
        commit_arrives(&host.with_workspace(host.path("sub")), ".", "subfolder");
        host.sh("git worktree add -q ../linked; git clone -q . ../library").ok();
        commit_arrives(&host.with_workspace("~/linked"), ".", "worktree");
        host.sh("git -c protocol.file.allow=always submodule add -q ~/library module; git commit -qm module").ok();
        commit_arrives(host, "module", "from-above");
        commit_arrives(&host.with_workspace(host.path("module")), ".", "from-inside");
        host.sh("git clone -q --depth 1 file://$PWD ../shallow").ok();
        commit_arrives(&host.with_workspace("~/shallow"), ".", "shallow");
    });
}

#[test]
fn work_in_a_stash_under_a_tag_or_on_a_detached_head_arrives() {
    in_each_format(|host| {
        host.sh("echo mine > f; git stash -q").ok();
        let aside = |text: &str, then: &str| {
            format!(
                "git checkout -q --detach; echo {text} > f; git commit -qam x; {then}; git checkout -q -"
            )
        };
        let script = [
            "echo older > f; git stash -q; echo newer > f; git stash -q".into(),
            aside("tagged", "git tag -am release v1"),
            aside("detached", "true"),
        ];
        host.jailed(&["-w", "--name", "job"], script.join("; ")).ok().stderr_has("job+stash-1");
        host.subjail(["apply"]).ok();
        let list = "for ref in $(git for-each-ref --format='%(refname:lstrip=2)' refs/subjail)
            do echo $ref $(git show refs/subjail/$ref:f); done; git tag; git stash list | wc -l";
        host.sh(list).ok().stdout_is(
            "job+detached detached\njob+stash newer\njob+stash-1 older\njob+tags/v1 tagged\n1\n",
        );
        host.sh("git stash apply -q refs/subjail/job+stash; cat f").ok().stdout_is("newer\n");

        host.jailed(&["-w", "--name", "popped"], "git stash -q; git stash pop -q").ok();
        assert_eq!(host.report("popped")["state"], "clean");
    });
}

#[test]
fn a_subfolders_patch_applies_with_git() {
    in_each_format(|host| {
        let host = host.with_workspace(host.path("sub"));
        let (_, report) = host.jailed(&["-w"], "echo new > f").run_with_report();
        assert_eq!(report["changes"][0]["path"], "f");
        host.sh("subjail diff | git apply; cat f").ok().stdout_is("new\n");
    });
}

#[test]
fn a_childs_config_and_hooks_never_reach_the_hosts_git() {
    as_user(|host| {
        repository(host);
        let hook = ".git/hooks/reference-transaction";
        let plant = format!(
            "printf '#!/bin/sh\\ntouch /tmp/ran' > {hook}; chmod +x {hook}; git config core.fsmonitor {hook}"
        );
        host.jailed(&["-w", "--apply"], format!("{plant}; {COMMIT}; git gc -q; test -e /tmp/ran"))
            .ok();
        host.sh("git for-each-ref refs/subjail; git status").ok().stdout_has("refs/subjail/");
        assert!(!host.exists("/tmp/ran") && !host.exists(hook));
    });
}

#[test]
fn a_malformed_commit_is_left_out_and_the_files_are_kept() {
    as_user(|host| {
        repository(host);
        let forge = "echo new > f; blob=$(git hash-object -w f)
            tree=$(printf '100644 blob %s\\t.git\\n' $blob | git mktree)
            git update-ref HEAD $(git commit-tree -m bad $tree)";
        host.jailed(&["-w", "--apply"], forge).ok().stderr_has("left out the commits");
        host.sh("git for-each-ref refs/subjail; cat f").ok().stdout_is("new\n");
    });
}

#[test]
fn a_nested_childs_commit_reaches_the_host_through_its_parent() {
    in_each_format(|host| {
        let child = format!("subjail run -w --name child --apply -- sh -c \"{COMMIT}\"");
        host.jailed(
            &["-w", "--name", "parent", "--apply"],
            child + " && git log refs/subjail/child",
        )
        .ok();
        host.sh("git log -1 --format=%s refs/subjail/parent").ok().stdout_is("from the jail\n");
    });
}

#[test]
fn a_nested_apply_keeps_the_refs_that_its_jail_has_and_can_be_undone() {
    in_each_format(|host| {
        let apply = "subjail apply --verify true";
        let child = format!("subjail run -w --name child -- sh -c \"{COMMIT}\"; {apply}");
        let count = "git for-each-ref refs/subjail | wc -l";
        let script = format!(
            "set -e; {child}; git pack-refs --all; {child}; {count}; subjail undo; {count}; git fsck >&2"
        );
        host.jailed(&["-w"], script)
            .ok()
            .stdout_is("2\n1\n")
            .stderr_has("applied 1 change and 1 commit");
    });
}

#[test]
fn a_list_of_tables_that_leads_out_of_its_folder_is_refused() {
    as_user(|host| {
        host.sh("git init -q -b main --ref-format=reftable").ok();
        repository(host);
        let script =
            format!("{COMMIT}; sed -i s,^,../reftable/, .git/reftable/tables.list; git log");
        let run = host.jailed(&["-w"], script).ok();
        run.stdout_has("from the jail").stderr_has("names a file in another folder");
    });
}

#[test]
fn git_applies_the_patch_of_binary_files() {
    in_each_format(|host| {
        host.sh("printf '\\0old' | tee edited > gone").ok();
        host.jailed(&["-w"], "printf '\\0new' > edited; printf '\\0added' > added; rm gone").ok();
        host.sh("subjail diff | git apply && test ! -e gone && cat edited added")
            .ok()
            .stdout_is("\0new\0added");
    });
}

#[test]
fn ignored_paths_wait_for_their_flag_but_tracked_ones_do_not() {
    as_user(|host| {
        host.write("pkg/out/tracked", "old\n");
        host.git_init();
        host.write(".gitignore", "\u{feff}out/\r\n*.log\r\n");
        let script =
            "mkdir -p out/deep; echo x | tee out/deep/a out/b x.log > sly; echo sly >> .gitignore
            echo new > pkg/out/tracked";
        let (_, report) = host.jailed(&["-w", "--name", "build"], script).run_with_report();
        assert_eq!(report["ignored"], 2);
        host.sh("subjail apply && ls && cat pkg/out/*").ok().stdout_is("pkg\nsly\nnew\n");
        host.sh("subjail apply --ignored build && cat out/deep/a x.log").ok().stdout_is("x\nx\n");

        host.jailed(&["-w", "--apply"], "mv pkg lib").ok();
        assert_eq!(host.read("lib/out/tracked"), "new\n");
    });
}

#[test]
fn every_index_format_tells_a_tracked_env_file_from_a_secret_one() {
    in_each_format(|host| {
        let formats = ["--index-version 2", "--index-version 4", "--skip-worktree .b"];
        for (index, format) in formats.iter().enumerate() {
            let host = host.with_workspace(format!("~/{index}"));
            host.sh("touch .aa .ab .b z; echo value > .env").ok();
            host.git_init();
            host.sh(format!("git add -f .env; git update-index {format}")).ok();
            host.jailed(&[], "cat .env").ok();
            host.sh("git rm -q --cached .env").ok();
            host.jailed(&[], "cat .env").exits(1);
        }
    });
}

#[test]
fn a_pointer_without_a_link_back_shows_no_other_repository() {
    as_user(|host| {
        host.sh(
            "git init -q ~/private; echo gitdir: ~/private/.git > .git; cat ~/private/.git/HEAD",
        )
        .ok();
        host.jailed(&[], "cat /home/tester/private/.git/HEAD").exits(1);
    });
}

#[test]
fn a_workspace_with_a_mount_beneath_it_is_copied() {
    as_user_with(
        |setup| setup.mount_tmpfs(setup.mkdir("mounted"), "uid=4242,gid=4242"),
        |host| {
            host.write("mounted/f", "old\n");
            host.jailed(&["-w", "--apply"], "echo new >> mounted/f; echo x > top").ok();
            host.sh("cat mounted/f top").ok().stdout_is("old\nnew\nx\n");
            host.sh("truncate -s 10M large").ok();
            host.jailed(&["-w", "--disk", "1M"], "true").exits(125).stderr_has("--disk");
        },
    );
}

#[test]
fn a_workspace_of_another_group_is_copied() {
    as_user_with(
        |setup| {
            setup.write("f", "old\n");
            [".", "f"].iter().for_each(|path| setup.chown(path, 4242, 100));
        },
        |host| {
            host.jailed(&["-w", "--apply"], "echo new >> f").ok();
            assert_eq!(host.read("f"), "old\nnew\n");
        },
    );
}

#[test]
fn a_diff_shows_what_only_a_commit_holds() {
    as_user(|host| {
        repository(host);
        let script = format!("echo made-up-key > debug.cfg; {COMMIT}; rm debug.cfg");
        host.jailed(&["-w"], script).ok().stderr_has("the final files do not: debug.cfg");
        let diff = host.subjail(["diff"]).ok();
        diff.stdout_has("#     modified f\n").stdout_has("# !     +made-up-key\n");
        host.sh("subjail diff | git apply").ok();
        host.subjail(["apply", "--branch", "b"])
            .ok()
            .stderr_has("the final files do not: debug.cfg");
        host.subjail(["show"]).ok().stdout_has("branch   `b`");
    });
}

#[test]
fn what_an_apply_does_not_repeat_in_git_is_named() {
    as_user(|host| {
        repository(host);
        let script = "git tag v1; git config remote.fork.url /x; echo x > .git/hooks/pre-push
            echo draft > staged; git add staged; rm staged; echo new > f";
        let run = host.jailed(&["-w"], script).ok();
        for told in [run, host.subjail(["diff"]).ok(), host.subjail(["apply"]).ok()] {
            for name in
                ["refs/tags/v1", "remote.fork.url", "hooks/pre-push", "only staged, in `staged`"]
            {
                told.stderr_has(name);
            }
        }
    });
}

#[test]
fn lfs_objects_arrive_and_git_applies_a_patch_of_converted_files() {
    as_user(|host| {
        host.write(".gitattributes", "*.bin filter=lfs -text\n*.bat eol=crlf\n");
        host.sh(
            "git init -q -b main; git lfs install; echo old > a.bin; printf 'old\\r\\n' > a.bat",
        )
        .ok();
        host.sh("git config --global user.name T; git config --global user.email t@example.test")
            .ok();
        repository(host);
        host.jailed(&["-w", "--name", "edit"], "echo new > a.bin; printf 'new\\r\\n' > a.bat").ok();
        let script = "echo first > b.bin; git add b.bin; git commit -qm first; echo second > b.bin";
        host.jailed(&["-w", "--name", "art", "--apply"], script).ok();
        host.sh("git cat-file --filters refs/subjail/art:b.bin").ok().stdout_is("first\n");
        host.sh("subjail diff edit | git apply --index && cat a.bat").ok().stdout_is("new\r\n");
    });
}

#[test]
fn a_repositorys_own_settings_do_not_break_a_childs_commit() {
    as_user(|host| {
        repository(host);
        host.sh("git clone -q . ../signed; git -C ../signed config commit.gpgsign true").ok();
        commit_arrives(&host.with_workspace("~/signed"), ".", "signed");
        let sparse = "git config uploadpack.allowFilter true
            git clone -q --filter=blob:none --no-checkout file://$PWD ../partial && cd ../partial
            git sparse-checkout set --no-cone /f && git checkout -q main";
        host.sh(sparse).ok();
        let partial = host.with_workspace("~/partial");
        commit_arrives(&partial, ".", "partial");
        partial
            .sh("subjail apply partial --branch b && git show b:f")
            .ok()
            .stdout_is("old\nchild\n");
        host.sh("git clone -q --separate-git-dir ../store.git . ../separate").ok();
        commit_arrives(&host.with_workspace("~/separate"), ".", "separate");
        host.sh("git clone -q . ../linked; mv ../linked/.git ../real.git; ln -s ../real.git ../linked/.git").ok();
        commit_arrives(&host.with_workspace("~/linked"), ".", "linked");
    });
}

#[test]
fn a_branch_that_moved_with_no_new_commit_is_named_and_left_out() {
    as_user(|host| {
        host.write("f", "one\n");
        host.git_init();
        host.jailed(&["-w"], "git status; git log").ok().stderr_is("");
        host.jailed(&["-w", "--apply"], "git branch aside").ok();
        host.jailed(&["-w"], "git branch aside").ok().stderr_has("the move of `refs/heads/aside`");
        host.sh("git branch --list aside").ok().stdout_is("");
    });
}
