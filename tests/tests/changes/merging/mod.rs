//! The user and a child work at the same time, and `apply` merges as two real copies would.

mod operations;
mod oracle;

use std::ops::Range;
use std::path::Path;

use operations::{Operations, new_file};
use oracle::{Conflict, File, Oracle, merge_file, read_tree};
use subjail_tests::{TestHost, as_user, as_user_with};

const STEPS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Workspace {
    Git,
    NoGit,
    LargeFiles,
}

fn prepare(host: &TestHost, kind: Workspace, operations: &mut Operations) {
    let mut script = vec!["mkdir -p a/deep b".to_owned()];
    let paths = ["a/one", "a/two", "a/deep/three", "b/four", "five"].iter().enumerate();
    script.extend(paths.map(|(number, path)| new_file(&format!("f{number:03}"), path)));
    if kind == Workspace::LargeFiles {
        script.extend(["big1", "big2"].map(|it| format!("echo {it} > {it}; truncate -s 33M {it}")));
    }
    host.sh(script.join("; ")).ok();
    if kind == Workspace::Git {
        host.git_init();
        let change = operations.on_files(&read_tree(host.workspace()));
        let commit = "git add -A; git commit --allow-empty -m upstream; git switch main";
        host.sh(format!("git switch -c upstream; {change}; {commit}")).ok();
    }
    // The run's base is then an older one, brought up to date.
    host.jailed(&["-w"], "true").ok();
    host.sh(operations.for_host(&read_tree(host.workspace()))).run();
}

/// Leaves the run `name`. Returns the three sides, and what was done to them.
fn work_side_by_side(host: &TestHost, name: &str, mut operations: Operations) -> (Oracle, String) {
    let base = read_tree(host.workspace());
    host.sh(format!("cp -a . ~/{name}-copy")).ok();
    let copy = host.with_workspace(format!("~/{name}-copy"));
    let mut child = host.jailed(&["-w", "--name", name], "echo ready; exec sh").spawn();
    child.wait_for_stdout("ready");
    let mut story = format!("{name}:\n");
    for step in 0..STEPS {
        if operations.random.bool() {
            let command = operations.for_host(&read_tree(host.workspace()));
            host.sh(&command).run();
            story += &format!("host:  {command}\n");
        } else {
            // A large file shows through from the host, so it is gone once the host has moved it.
            let mut files = read_tree(copy.workspace());
            files.retain(|tag, file| !file.is_large() || host.exists(&base[tag].path));
            let command = operations.for_child(&files);
            copy.sh(&command).run();
            child.send(format!("({command}) </dev/null >&2; echo step {step}.\n"));
            child.wait_for_stdout(&format!("step {step}."));
            story += &format!("child: {command}\n");
        }
    }
    let view = "find . -name .git -prune -o -type f -size -99k -exec cksum {} + | sort";
    child.send(format!("{view}\n"));
    let seen = child.wait().stdout;
    let seen = seen.rsplit_once(".\n").map_or(&*seen, |(_, listing)| listing);
    assert_eq!(seen.trim_start_matches("ready\n"), copy.sh(view).ok().stdout, "{story}");
    let (ours, theirs) = (read_tree(host.workspace()), read_tree(copy.workspace()));
    (Oracle { base, ours, theirs }, story)
}

/// Checks one seed, and returns whether it had a conflict.
fn check(host: &TestHost, name: &str, oracle: &Oracle, story: &str) -> bool {
    let trial = host.subjail(["apply", name, "--dry-run", "--json"]).run();
    let held_back = &trial.json()["held_back"][0]["conflicts"];
    let paths = held_back.as_array().into_iter().flatten().map(|it| it["path"].as_str().unwrap());
    let mut unexplained: Vec<_> = paths.map(|path| Path::new(path).file_name()).collect();
    let (all, mut reported) = (unexplained.clone(), Vec::new());
    for tag in oracle.tags() {
        let names: Vec<_> =
            oracle.versions(tag).into_iter().flatten().map(|it| it.path.file_name()).collect();
        let is_reported = names.iter().any(|name| all.contains(name));
        match oracle.merge(host, tag, "--markers").0 {
            Conflict::No => continue,
            Conflict::May | Conflict::Large => {}
            _ => assert!(is_reported, "the conflict in `{tag}` was missed\n{story}{trial}"),
        }
        unexplained.retain(|name| !names.contains(name));
        reported.extend(is_reported.then_some(tag));
    }
    assert!(unexplained.is_empty(), "git has no conflict in {unexplained:?}\n{story}{trial}");

    let has_conflicts = !all.is_empty();
    let flags: &[&[&str]] = match has_conflicts {
        true => &[&["--ours"], &["--theirs"], &["--markers", "--ours"]],
        false => &[&[]],
    };
    for flags in flags {
        let applied = host.subjail(["apply", name]).args(*flags).run();
        assert!(applied.code() == 0 || flags.len() == 2, "{story}{applied}");
        let merged = read_tree(host.workspace());
        for tag in oracle.tags() {
            let (conflict, expected) = oracle.merge(host, tag, flags.first().unwrap_or(&"--ours"));
            let (found, [_, ours, theirs]) = (merged.get(tag), oracle.versions(tag));
            let context = format!("`{tag}` after {flags:?}\n{story}{applied}");
            if conflict == Conflict::Large {
                let survives = |file: &File| merged.values().any(|it| it.bytes == file.bytes);
                let sides = [ours, theirs].into_iter().flatten();
                let mut edited = sides.filter(|it| it.bytes != oracle.base[tag].bytes);
                assert!(
                    reported.contains(&tag) || edited.all(survives),
                    "an edit was lost in {context}"
                );
                continue;
            }
            if conflict == Conflict::Whole || conflict == Conflict::May && reported.contains(&tag) {
                let winner = if flags[0] == "--theirs" { theirs } else { ours };
                let is_right =
                    winner.is_some() == found.is_some() || expected.is_none() && flags.len() == 2;
                assert!(is_right, "the wrong side won in {context}");
                continue;
            }
            let is_right = found.map(|it| (it.is_executable, &it.bytes))
                == expected.as_ref().map(|it| (it.is_executable, &it.bytes));
            assert!(is_right, "wrong content in {context}");
            let (Some(found), Some(expected), false) = (found, expected, conflict == Conflict::May)
            else {
                continue;
            };
            // A new name in a folder that the host moved goes with that folder.
            let folder = expected.path.parent().unwrap();
            let has_moved = !oracle.ours.values().any(|it| it.path.starts_with(folder));
            let is_namesake = found.path.file_name() == expected.path.file_name();
            assert!(
                found.path == expected.path || has_moved && is_namesake,
                "wrong name for {context}"
            );
        }
        host.subjail(["undo", name]).run();
        assert!(read_tree(host.workspace()) == oracle.ours, "not undone after {flags:?}\n{story}");
    }
    has_conflicts
}

fn check_seeds(host: &TestHost, folder: &str, kind: Workspace, seeds: Range<u64>) {
    let conflicts = seeds.clone().filter(|&seed| {
        let name = format!("seed-{seed}");
        let host = host.with_workspace(format!("{folder}/{name}"));
        let mut operations = Operations::new(seed, kind == Workspace::Git);
        prepare(&host, kind, &mut operations);
        let (oracle, story) = work_side_by_side(&host, &name, operations);
        let has_conflicts = check(&host, &name, &oracle, &story);
        host.sh(format!("subjail discard {name}; rm -rf ~/{name}-copy {folder}/{name}")).ok();
        has_conflicts
    });
    assert!((1..seeds.count()).contains(&conflicts.count()), "some seeds must merge, and some not");
}

#[test]
fn work_in_a_repository_merges_as_two_copies_would() {
    as_user(|host| check_seeds(host, "~/work", Workspace::Git, 0..30));
}

#[test]
fn work_without_git_merges_as_two_copies_would() {
    as_user(|host| check_seeds(host, "~/work", Workspace::NoGit, 1000..1020));
}

#[test]
fn no_edit_to_a_file_past_the_size_limit_is_lost() {
    as_user(|host| check_seeds(host, "~/work", Workspace::LargeFiles, 2000..2006));
}

#[test]
fn work_with_one_second_timestamps_merges_as_two_copies_would() {
    as_user_with(
        |setup| setup.mount_with_whole_seconds("~/old-disk"),
        |host| {
            host.sh("touch ~/old-disk/f; stat -c %z ~/old-disk/f").ok().stdout_has(".000000000");
            check_seeds(host, "~/old-disk", Workspace::Git, 3000..3010);
        },
    );
}

/// A text like source code, in which a diff has several ways to place an edit.
fn repetitive_edit(random: &mut fastrand::Rng, text: &[String], edits: usize) -> Vec<String> {
    let mut text = text.to_vec();
    for _ in 0..edits {
        let start = random.usize(..=text.len());
        let end = text.len().min(start + random.usize(..3));
        let lines = (0..random.usize(..4)).map(|_| match random.usize(..5) {
            0 => "\n".into(),
            1 => "}\n".into(),
            _ => format!("call({});\n", random.usize(..60)),
        });
        text.splice(start..end, lines.collect::<Vec<_>>());
    }
    text
}

#[test]
fn texts_with_repeated_lines_merge_as_git_merges_them() {
    as_user(|host| {
        let mut random = fastrand::Rng::with_seed(0);
        let versions = (0..300).map(|_| {
            let base = repetitive_edit(&mut random, &[], 60);
            [0, 2, 2].map(|edits| repetitive_edit(&mut random, &base, edits).concat())
        });
        let versions: Vec<_> = versions.collect();
        let write = |side: usize, folder: &str| {
            let texts = versions.iter().enumerate();
            texts.for_each(|(name, it)| drop(host.write(format!("{folder}/{name}"), &it[side])));
        };
        write(0, "texts");
        write(2, "edited");
        host.jailed(&["-w"], "cp edited/* texts").ok();
        write(1, "texts");
        host.subjail(["apply", "--markers"]).exits(1);
        for (name, texts) in versions.iter().enumerate() {
            let (is_clean, merged) =
                merge_file(host, texts.each_ref().map(String::as_bytes), "--markers");
            let found = host.read(format!("texts/{name}"));
            if is_clean {
                assert_eq!(found, String::from_utf8(merged).unwrap(), "{texts:#?}");
            }
            for edited in &texts[1..] {
                let mut new = edited.lines().filter(|line| !texts[0].lines().any(|it| it == *line));
                assert!(new.all(|line| found.contains(line)), "a line was lost: {texts:#?}");
            }
        }
    });
}
