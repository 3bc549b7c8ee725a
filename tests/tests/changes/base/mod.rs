//! A run works on the files of its start, from a copy that runs share.

mod builds;
mod ignore;
mod upkeep;
mod watcher;

use subjail_tests::{Background, Output, Signal, TestHost, as_user, as_user_with, wait_until};

/// Prints all that git does not ignore, with modes and content.
const LISTING: &str = r"find . \( -name .git -o -name build \) -prune -o -printf '%p %y %m %l\n' \
    -type f -exec cksum {} + | sort";

/// A repository with an ignored folder, so that the host's own folder is among the layers.
fn project(host: &TestHost) {
    host.write(".gitignore", "build/\n");
    host.sh("mkdir -p src/deep build; seq 40 > a; seq 9 > src/b; echo c > src/deep/c").ok();
    host.write("build/app", "warm\n");
    host.git_init();
}

/// The run `job`, waiting between its two scripts.
struct Paused(Background);

fn pause(host: &TestHost, before: &str, after: &str) -> Paused {
    let script = format!("set -e; {before}; echo ready >&2; read _; {after}");
    let run = host.jailed(&["-w", "--name", "job"], script).spawn();
    run.wait_for_stderr("ready");
    Paused(run)
}

impl Paused {
    fn finish(mut self) -> Output {
        self.0.send("\n");
        let output = self.0.wait();
        output.exits(0);
        output
    }
}

/// Waits until the launcher has covered `name`, which the host has added to the top folder.
fn wait_until_covered(host: &TestHost, name: &str) {
    let find = host.sh(format!("find \"$0\" -type c -name {name}")).arg(host.store());
    wait_until("the new name is covered", || !find.clone().run().stdout.is_empty());
}

#[test]
fn a_run_sees_the_files_of_its_start_whatever_the_host_does() {
    as_user(|host| {
        project(host);
        let at_start = host.sh(LISTING).ok().stdout;
        let run = pause(host, "true", &format!("{LISTING}; cat build/app"));
        host.sh("sed -i s/1/one/ a; echo more >> src/b; rm -r src/deep; mv src lib; mkdir src
            echo x > src/new; echo KEY=made-up > .env; echo x > last")
            .ok();
        wait_until_covered(host, "last");
        run.finish().stdout_is(&format!("{at_start}warm\n"));
        assert_eq!(host.report("job")["state"], "clean");
    });
}

#[test]
fn a_child_that_keeps_looking_never_opens_a_new_env_file() {
    as_user(|host| {
        project(host);
        let spin = "import os, select
while not select.select([0], [], [], 0)[0]:
    for name in os.listdir():
        if name.startswith('.env'): print(open(name).read())";
        let run = pause(host, "true", &format!("echo looking >&2; python3 -c \"{spin}\""));
        let Paused(mut looking) = run;
        looking.send("\n");
        looking.wait_for_stderr("looking");
        host.sh("for i in $(seq 100); do echo made-up > .env; echo made-up > .env.local; rm .env*; done")
            .ok();
        Paused(looking).finish().stdout_is("");
    });
}

#[test]
fn git_stays_as_it_was_and_the_childs_commits_survive_an_amend_and_a_prune() {
    as_user(|host| {
        project(host);
        host.sh("git commit -qm second --allow-empty; git tag v1; touch .git/index.lock").ok();
        let work = "echo child >> src/b; git commit -qam child
            git branch --show-current; git log --format=%s; git tag; git show --name-only --format=";
        let run = pause(host, "git status -s", work);
        host.sh("set -e; rm .git/index.lock; git tag -d v1; echo host >> a
            git commit -qa --amend -m amended; git switch -qc other
            git reflog expire --expire=now --all; git gc -q --prune=now")
            .ok();
        run.finish().stdout_is("main\nchild\nsecond\nStart\nv1\nsrc/b\n");
        host.sh("subjail apply --branch kept && git log --format=%s kept")
            .ok()
            .stdout_is("child\nsecond\nStart\n");
        host.sh("subjail undo && git reflog expire --expire=now --all && git gc -q --prune=now")
            .ok();
        host.subjail(["apply"]).ok();
        let check =
            "git fsck --no-dangling && git log --format=%s refs/subjail/job && tail -qn1 a src/b";
        host.sh(check).ok().stdout_is("child\nsecond\nStart\nhost\nchild\n");
    });
}

#[test]
fn apply_says_when_the_workspace_is_on_another_branch_or_commit() {
    as_user(|host| {
        project(host);
        let head = || host.sh("git rev-parse HEAD").ok().stdout.trim().to_owned();
        let start = head();
        host.jailed(&["-w", "--name", "job"], "sed -i 1s/^/child/ a").ok();
        assert_eq!(
            host.report("job")["head"],
            serde_json::json!({"branch": "main", "commit": start})
        );
        assert!(!host.sh("subjail apply && subjail undo").ok().stderr.contains("started on"));

        host.sh("git switch -qc other && git commit -qm more --allow-empty").ok();
        let note = format!(
            "job started on `main` at {start:.7}, and the workspace is now on `other` at {:.7}",
            head()
        );
        host.sh("subjail apply && subjail undo").ok().stderr_has(&note);
        host.sh("sed -i 1s/^/host/ a; subjail apply").exits(1).stderr_has(&note);

        let nested = "subjail run -w -- touch new && git switch -q --detach && subjail apply";
        host.jailed(&["-w"], nested).ok().stderr_has("is now on a detached `HEAD`");
    });
}

#[test]
fn the_index_fits_the_copies_so_that_git_reads_no_file() {
    as_user(|host| {
        project(host);
        let linked = host.with_workspace("~/linked");
        host.sh("git worktree add -q ~/linked").ok();
        // Unlike `git status`, this compares only the status of each file.
        let differing = "git diff-files --name-only";
        for (host, version) in [(host, "2"), (host, "4"), (&linked, "2")] {
            host.sh(format!("git checkout -q . && touch -d '{version} days ago' $(git ls-files)"))
                .ok();
            host.sh("git status -s").ok();
            host.sh(format!("git update-index --index-version {version}; echo x >> a")).ok();
            host.sh(differing).ok().stdout_is("a\n");
            host.jailed(&["-w", "--discard"], differing).ok().stdout_is("a\n");
        }
    });
}

#[test]
fn a_large_file_is_not_copied_and_conflicts_if_both_sides_change_it() {
    as_user(|host| {
        host.sh("head -c 33M /dev/zero > large; seq 9 > small").ok();
        let run = pause(host, "echo child >> large", "true");
        host.sh("echo host >> small").ok();
        run.finish();
        host.sh("find \"$0\"/bases -size +1M").arg(host.store()).ok().stdout_is("");
        host.sh("subjail apply && tail -c 6 large").ok().stdout_is("child\n");

        for on_host in ["echo host >> large", "mv large moved"] {
            let run = pause(host, "echo again >> large", "true");
            host.sh(on_host).ok();
            run.finish();
            let before = host.fingerprint(".");
            host.subjail(["apply"]).exits(1).stderr_has("large");
            assert_eq!(host.fingerprint("."), before);
            host.subjail(["discard", "job"]).ok();
        }
    });
}

#[test]
fn what_belongs_to_another_group_is_writable() {
    as_user_with(
        |setup| {
            setup.write(".gitignore", "out/\n");
            for folder in ["data", "out"] {
                setup.write(format!("{folder}/old"), "old\n");
                setup.chown(folder, subjail_tests::USER_ID, 4243);
            }
        },
        |host| {
            let script =
                "set -e; for d in data out; do echo new > $d/new; echo more >> $d/old; done";
            host.jailed(&["-w"], script).ok();
            host.sh("subjail apply && cat data/*").ok().stdout_is("new\nold\nmore\n");
        },
    );
}

#[test]
fn a_jail_that_is_killed_inside_a_folders_rename_leaves_one_name_whole() {
    as_user(|host| {
        for folder in 0..40 {
            (0..50).for_each(|file| drop(host.write(format!("old/{folder}/{file}"), "x")));
        }
        let run = host.jailed(&["-w", "--name", "job"], "rm old/*/0; mv old new; sleep 60").spawn();
        let runs = host.store().join("runs");
        let is_moving = || {
            let uppers = runs.read_dir().into_iter().flatten().flatten();
            let mut names =
                uppers.flat_map(|it| it.path().join("upper0").read_dir()).flatten().flatten();
            names.any(|it| {
                it.file_name() == "new" || it.path().join("3").exists() && it.file_name() != "old"
            })
        };
        while !is_moving() {
            std::thread::yield_now();
        }
        // The launcher's one child is the jail's PID 1.
        let children = host.read(format!("/proc/{0}/task/{0}/children", run.pid()));
        let init = nix::unistd::Pid::from_raw(children.split(' ').next().unwrap().parse().unwrap());
        nix::sys::signal::kill(init, Signal::SIGKILL).unwrap();
        run.wait();
        host.subjail(["apply"]).ok();
        host.sh("ls -A | wc -l; find -type f | wc -l").ok().stdout_is("1\n1960\n");
    });
}
