//! The copy in the store follows the workspace from launch to launch, and stays small.

use fastrand::Rng;
use subjail_tests::{TestHost, as_user};

use super::{LISTING, project};

/// One thing that a user may do between two launches. Many fail, as a path is missing or taken.
fn random_step(random: &mut Rng) -> String {
    let mut path = || {
        let names = (0..random.usize(1..4)).map(|_| ["src", "deep", "a", "b"][random.usize(..4)]);
        names.collect::<Vec<_>>().join("/")
    };
    let (one, other, number) = (path(), path(), random.u16(1000..9999));
    match random.u8(..14) {
        0 | 1 => format!("echo {number} > {one}"),
        2 => format!("mkdir -p {one} && echo {number} > {one}/a"),
        3 => format!("rm -r {one}"),
        4 => format!("mv {one} {other}"),
        5 => format!("rm -r {one}; ln -s {other} {one}"),
        6 => format!("chmod 7{}0 {one}", number % 8),
        7 => format!("mv {one} ~/aside{number}; mkdir {one}"),
        8 => {
            format!("echo {} > $(dirname {one})/.gitignore; echo build >> .gitignore", &other[..1])
        }
        9 => "git add -A; git commit -qm step".into(),
        10 => "git stash -u; git gc -q --prune=now".into(),
        11 => format!("git add -f {one} || git rm -r --cached {other}"),
        12 => format!("echo {other} > .git/info/exclude"),
        _ => format!("cp -p {one} ~/time; echo {number} > {one}; touch -r ~/time {one}"),
    }
}

/// Launches between random steps. Some runs stay pending, and so keep their layers as they are.
pub fn check_each_launch_sees_the_present(host: &TestHost, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let look = format!("{LISTING}; git --no-optional-locks status -s; git log --oneline");
    // Git misses a rewrite that keeps the size and the time, within a second. With an index that
    // has no stat data, it compares contents.
    let truth = format!(
        "rm -f ~/index; git ls-files -s | GIT_INDEX_FILE=~/index git update-index --index-info
         export GIT_INDEX_FILE=~/index; {look}"
    );
    let (mut steps, mut pending) = (Vec::new(), Vec::new());
    for launch in 0..30 {
        steps.push((0..3).map(|_| random_step(&mut random)).collect::<Vec<_>>().join("\n"));
        host.sh(steps.last().unwrap()).run();
        let name = format!("run{seed}-{launch}");
        let script = format!("{look}; echo x > added");
        let inside = host.jailed(&["-w", "--name", &name], script).ok().stdout;
        assert_eq!(inside, host.sh(&truth).ok().stdout, "seed {seed}, after {steps:#?}");
        pending.push(name);
        while !pending.is_empty() && random.u8(..5) < 2 {
            let run = pending.remove(random.usize(..pending.len()));
            host.subjail(["discard", &run]).ok();
        }
    }
}

#[test]
fn each_launch_sees_the_workspace_as_it_is() {
    as_user(|host| {
        for seed in 0..3 {
            let host = host.with_workspace(format!("~/{seed}"));
            project(&host);
            check_each_launch_sees_the_present(&host, seed);
        }
    });
}

fn stored(host: &TestHost, name: &str) -> usize {
    let find = host.sh(format!("find \"$0\"/bases -name {name} -printf '%i\\n' | sort -u"));
    find.arg(host.store()).ok().stdout.lines().count()
}

#[test]
fn siblings_share_one_copy_and_old_versions_go_with_their_runs() {
    as_user(|host| {
        project(host);
        host.sh("for i in $(seq 6); do subjail run -w -- touch new$i & done; wait").ok();
        assert_eq!(stored(host, "c"), 1);
        for turn in 0..8 {
            host.sh(format!("echo {turn} >> a")).ok();
            host.jailed(&["-w", "--name", &format!("turn{turn}")], "touch new").ok();
        }
        assert_eq!((stored(host, "c"), stored(host, "a")), (1, 9));
        host.sh("subjail discard $(seq -f turn%g 0 7) && subjail run -w -- true").ok();
        assert_eq!(stored(host, "a"), 2);
    });
}

#[test]
fn a_launch_that_waits_for_anothers_copy_says_so() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w"], "true").ok();
        let base = host.store().join("bases").read_dir().unwrap().next().unwrap().unwrap();
        let other_launch = std::fs::File::open(base.path()).unwrap();
        other_launch.lock().unwrap();
        let run = host.jailed(&["-w"], "cat src/deep/c").spawn();
        run.wait_for_stderr("waiting for another run to copy `project`");
        drop(other_launch);
        run.wait().exits(0).stdout_is("c\n");
    });
}

#[test]
fn no_secret_is_copied_into_the_store() {
    as_user(|host| {
        project(host);
        host.write("src/deep/.env", "KEY=made-up\n");
        host.write("notes", "made-up\n");
        host.jailed(&["-w", "--hide", "notes"], "true").ok();
        assert_eq!(stored(host, "c"), 1);
        host.sh("grep -r made-up \"$0\"").arg(host.store()).exits(1);
    });
}

#[test]
fn objects_that_one_run_hid_are_there_for_the_next() {
    as_user(|host| {
        project(host);
        let count = "find .git/objects -type f | wc -l";
        let all = host.sh(count).ok().stdout;
        for _ in 0..2 {
            host.jailed(&["-w", "--hide", ".git/objects/??/*"], count).ok().stdout_is("0\n");
            host.jailed(&["-w"], count).ok().stdout_is(&all);
        }
    });
}

#[test]
fn a_damaged_copy_is_made_anew() {
    as_user(|host| {
        project(host);
        for damage in
            ["rm */lists", "truncate -s 9 */lists", "echo { > */manifest", "rm -r */*/", "rm -r *"]
        {
            host.jailed(&["-w"], "cat src/deep/c").ok().stdout_is("c\n");
            host.command("bash", ["-c", damage]).cwd(host.store().join("bases")).ok();
        }
        host.jailed(&["-w"], "cat src/deep/c").ok().stdout_is("c\n");
    });
}

#[test]
fn a_hidden_folder_beside_the_workspace_does_not_hold_the_launch_up() {
    as_user(|host| {
        project(host);
        for hidden in [".git", "../.git"] {
            let run = host.jailed(&["-w", "--hide", hidden], "cat b | wc -l").cwd("src");
            run.ok().stdout_is("9\n");
        }
    });
}

#[test]
fn no_copy_has_the_lock_of_a_git_command() {
    as_user(|host| {
        project(host);
        let add = "echo more >> a; git add a";
        host.jailed(&["-w"], format!("touch .git/index.lock; subjail run -w -- sh -c '{add}'"))
            .ok();
        host.write(".git/index.lock", "");
        host.jailed(&["-w", "--snapshot"], add).ok();
        host.sh(add).exits(128).stderr_has("index.lock");
    });
}

#[test]
fn git_annexs_content_shows_through_uncopied() {
    as_user(|host| {
        project(host);
        host.write(".git/annex/objects/aa/film", "frames\n");
        let script = "cat .git/annex/objects/aa/film; git commit -qm more --allow-empty";
        host.jailed(&["-w"], script).ok().stdout_is("frames\n");
        assert_eq!((stored(host, "film"), stored(host, "c")), (0, 1));
    });
}
