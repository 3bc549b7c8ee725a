//! Ignored folders, and under `--scratch` the whole project, take writes that reach nobody.

use subjail_tests::{Errno, TestHost, as_user};

/// A monorepo with installed packages at its top and a build folder in `app`.
fn monorepo(host: &TestHost) {
    host.write(".gitignore", "node_modules\nbuild/\n/log/*\n!.keep\n");
    for file in ["app/src/a.txt", "app/build/old", "node_modules/dep/index.js", "log/.keep"] {
        host.write(file, "old\n");
    }
    host.write(".tool_cache/.gitignore", "*\n");
    host.git_init();
}

#[track_caller]
fn assert_read_only(host: &TestHost, flags: &[&str], path: &str) {
    host.jailed(flags, format!("touch {path}")).exits(1).stderr_has(Errno::EROFS.desc());
    host.sh(format!("test -w $(dirname {path})")).ok();
}

#[test]
fn ignored_folders_take_writes_in_every_mode_and_keep_none() {
    as_user(|host| {
        monorepo(host);
        let before = host.fingerprint(".");
        let script = "cd ~/project && rm -r node_modules/dep && mkdir node_modules/.temp && \
                      for file in node_modules/.temp/a log/b .tool_cache/c; do echo $file > $file; done && \
                      cat node_modules/.temp/a log/b .tool_cache/c";
        for flags in [&[][..], &["-C", "app"], &["-w", "-C", "app"], &["-w", "--only", "app/src"]] {
            let output = host.jailed(flags, script).ok();
            output.stdout_is("node_modules/.temp/a\nlog/b\n.tool_cache/c\n").stderr_is("");
            assert_read_only(host, flags, "~/project/.gitignore");
            assert_read_only(host, flags, "~/project/new");
        }
        host.jailed(&[], "echo new > app/build/old && cat app/build/old").ok().stdout_is("new\n");
        assert_read_only(host, &[], "app/src/a.txt");
        assert_eq!(host.fingerprint("."), before);
        host.subjail(["list", "--json"]).ok().lacks("pending");
    });
}

#[test]
fn a_first_build_finds_its_ignored_folder() {
    as_user(|host| {
        host.write("Cargo.toml", "");
        host.git_init();
        assert_read_only(host, &[], "target");
        host.write(".gitignore", "/target\n");
        host.jailed(&[], "mkdir -p target/debug && git status --short")
            .ok()
            .stdout_is("?? .gitignore\n");
        assert!(!host.exists("target"));
    });
}

#[test]
fn git_can_make_its_temporary_objects_but_no_commit() {
    as_user(|host| {
        monorepo(host);
        host.sh("git switch -qc side && git rm -q log/.keep && git commit -qm Side").ok();
        host.sh("git switch -q main && git rm -q app/src/a.txt && git commit -qm Main").ok();
        let before = host.fingerprint(".git");
        let merged = host.jailed(&[], "git merge-tree --write-tree main side").ok().stdout;
        host.jailed(&[], "git commit --allow-empty -m No").exits(128);
        assert_eq!(host.fingerprint(".git"), before);
        host.sh("git merge-tree --write-tree main side").ok().stdout_is(&merged);
    });
}

#[test]
fn restrictions_hold_in_throwaway_folders() {
    as_user(|host| {
        monorepo(host);
        for mode in [&[][..], &["--scratch"], &["-w", "--only", "app/src"]] {
            let flags =
                [mode, &["--protect", "node_modules/dep", "--protect", "app/build"]].concat();
            host.jailed(&flags, "touch node_modules/new").ok();
            assert_read_only(host, &flags, "node_modules/dep/index.js");
            assert_read_only(host, &flags, "app/build/new");
            host.jailed(&[mode, &["--hide", "node_modules"]].concat(), "ls node_modules").exits(2);
        }
    });
}

#[test]
fn scratch_lets_every_write_succeed_at_the_rank_of_read_only() {
    as_user(|host| {
        monorepo(host);
        host.write("~/docs/a", "");
        let before = host.fingerprint(".");
        let script = "echo new > src/a.txt && rm ../log/.keep && git commit -qam Gone && git log -1 --format=%s";
        let flags = ["--scratch", "--parent", "read-only", "-C", "app", "--name", "tried"];
        host.jailed(&flags, script).ok().stdout_is("Gone\n").stderr_is("");
        let report = host.report("tried");
        assert_eq!(report["policy"]["mode"], "read-only");
        assert_eq!(report["state"], "clean");
        assert_eq!(host.fingerprint("."), before);

        assert_read_only(host, &["--scratch", "--read", &host.path_str("~/docs")], "~/docs/a");
        host.jailed(&["--scratch"], "subjail run -w -- true").exits(125).stderr_has("`read-only`");
        host.jailed(&["--scratch", "-w"], "true").exits(125).stderr_has("`-w --discard`");
        let filling = "head -c 30M /dev/zero > big; sleep 20";
        host.jailed(&["--scratch", "--disk", "5M"], filling).exits(137);
    });
}

#[test]
fn a_nested_jail_has_throwaway_writes_of_its_own() {
    as_user(|host| {
        monorepo(host);
        let child =
            "subjail run --scratch -- sh -c 'echo child > app/src/a.txt; cat app/src/a.txt'";
        host.jailed(&[], format!("{child} && cat app/src/a.txt")).ok().stdout_is("child\nold\n");
        let script = "mkdir build && echo parent | tee build/a app/src/a.txt > node_modules/a && \
                      subjail run -- sh -c 'cat app/src/a.txt && echo child | tee -a build/a >> node_modules/a && \
                      cat build/a && ! touch app/src/a.txt' && cat build/a node_modules/a";
        for mode in ["--scratch", "-w"] {
            host.jailed(&[mode], script).ok().stdout_is("parent\nparent\nchild\nparent\nparent\n");
        }
    });
}

#[test]
fn scratch_holds_in_an_open_jail_and_in_a_batch() {
    as_user(|host| {
        host.subjail(["open", "--scratch", "--name", "open"]).ok();
        host.subjail(["exec", "open", "--", "touch", "a"]).ok();
        host.subjail(["exec", "open", "--", "ls"]).ok().stdout_is("a\n");
        host.subjail(["stop", "open"]).ok();
        host.write("~/rows.csv", "name\nb\nc\n");
        host.sh("subjail batch --scratch ~/rows.csv --out ~/out.csv -- touch '{name}'").ok();
        host.sh("ls").ok().stdout_is("");
        host.subjail(["list", "--json"]).ok().lacks("pending");
    });
}

#[test]
fn scratch_can_be_saved_by_the_user_alone() {
    as_user(|host| {
        host.write("~/.config/subjail/config.toml", "[defaults]\nscratch = true\n");
        host.jailed(&[], "touch a").ok().stderr_is("");
        host.jailed(&["-w"], "touch a").ok().stderr_has("1 change");
        host.write(".subjail.toml", "scratch = true\n");
        host.jailed(&[], "true").exits(125).stderr_has("line 1: `scratch`");
    });
}

#[test]
fn a_reviewer_can_write_in_the_build_folder_of_the_run_under_review() {
    as_user(|host| {
        monorepo(host);
        host.jailed(&["-w", "--name", "fix"], "mkdir build; echo a | tee build/a > app/src/a.txt")
            .ok();
        for _ in 0..2 {
            let script = "echo b >> build/a && cat build/a";
            host.jailed(&["--from", "fix"], script).ok().stdout_is("a\nb\n").stderr_is("");
        }
        host.jailed(&["--from", "fix", "--scratch"], "rm -r app build").ok().stderr_is("");
    });
}
