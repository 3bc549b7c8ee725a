//! What a run leaves out as ignored is what git ignores.

use std::collections::BTreeSet;

use fastrand::Rng;
use subjail_tests::as_user;

const FOLDERS: [&str; 6] = ["", "a/", "a/b/", "a/b/a/", "b/", "Ab/"];
const FILES: [&str; 9] = ["x", "x.js", "y.JS", "ab", "{x,y}", "#x", "!x", "x ", "[x]"];
const PIECES: [&str; 24] = [
    "*",
    "**",
    "?",
    "a",
    "b",
    "x",
    "ab",
    "*.js",
    "*.{js,JS}",
    "{x,y}",
    "[a-b]",
    "[!a]*",
    "a*",
    "**b",
    "[[:upper:]]*",
    "\\#x",
    "#x",
    "\\!x",
    "x\\ ",
    "x ",
    "\\[x]",
    "[x",
    "x\\",
    "***",
];

fn pattern_file(random: &mut Rng) -> String {
    let line = |_| {
        let pieces: Vec<_> =
            (0..random.usize(1..4) / 2 + 1).map(|_| PIECES[random.usize(..24)]).collect();
        let mut maybe = |text, one_in| if random.u8(..one_in) == 0 { text } else { "" };
        [maybe("!", 3), maybe("/", 4), &pieces.join("/"), maybe("/", 5), maybe("\r", 8), "\n"]
            .concat()
    };
    let lines: String = (0..4).map(line).collect();
    if random.u8(..8) == 0 { format!("\u{feff}{lines}") } else { lines }
}

#[test]
fn the_rules_agree_with_git_check_ignore() {
    as_user(|host| {
        host.git_init();
        let paths: Vec<_> =
            FOLDERS.iter().flat_map(|it| FILES.map(|file| format!("{it}{file}"))).collect();
        let (mut ignored_in_all, rounds) = (0, 30);
        for seed in 0..rounds {
            let mut random = Rng::with_seed(seed);
            let host = host.with_workspace(format!("~/{seed}"));
            host.sh(format!("git init -q; git config core.ignoreCase {}", random.u8(..4) == 0))
                .ok();
            let files = [
                ".gitignore",
                "a/.gitignore",
                "a/b/.gitignore",
                ".git/info/exclude",
                "~/.config/git/ignore",
            ];
            let rules = files.map(|file| host.read(host.write(file, pattern_file(&mut random))));
            let tracked = &paths[random.usize(..paths.len())];
            host.write(tracked, "old");
            host.command("git", ["--literal-pathspecs", "add", "-f", "--", tracked]).ok();

            let write =
                r#"for path; do mkdir -p "./${path%"${path##*/}"}"; echo new > "./$path"; done"#;
            let run = host.subjail(["run", "-w", "--", "sh", "-c", write, "sh"]).args(&paths);
            let (_, report) = run.run_with_report();
            let changes = report["changes"].as_array().unwrap().iter();
            let changed: BTreeSet<_> = changes.map(|it| it["path"].as_str().unwrap()).collect();

            host.sh(write).arg("sh").args(&paths).ok();
            // With the index, this command would take each path for a pattern.
            let check =
                host.sh("git check-ignore --no-index -z --stdin").stdin(paths.join("\0")).run();
            let ignored: BTreeSet<_> =
                check.stdout.split('\0').filter(|it| it != tracked).collect();
            let kept: BTreeSet<_> =
                paths.iter().map(|it| &**it).filter(|it| !ignored.contains(it)).collect();
            let is_file = |path: &&&str| paths.iter().any(|it| it == **path);
            let differing: Vec<_> = changed.symmetric_difference(&kept).filter(is_file).collect();
            assert!(
                differing.is_empty(),
                "seed {seed}: {differing:?} under {rules:#?}, tracking {tracked}"
            );
            ignored_in_all += paths.len() - kept.len();
        }
        let all = rounds as usize * paths.len();
        assert!((all / 5..all * 4 / 5).contains(&ignored_in_all), "{ignored_in_all} of {all}");
    });
}

#[test]
fn a_new_folder_that_ignores_itself_is_left_out_and_named() {
    as_user(|host| {
        host.git_init();
        let script = "mkdir cache kept; echo '*' > cache/.gitignore; echo x > cache/data
            printf '*\\n!.gitignore\\n' > kept/.gitignore";
        host.jailed(&["-w", "--apply"], script).ok().stderr_has("cache (4 B)");
        host.sh("ls").ok().stdout_is("kept\n");
    });
}

#[test]
fn a_new_folder_that_ignores_all_but_a_subfolder_is_a_change() {
    as_user(|host| {
        host.git_init();
        let script =
            "mkdir -p pkg/src; echo x > pkg/src/m.rs; printf '/*\\n!/src/\\n' > pkg/.gitignore";
        host.jailed(&["-w", "--apply"], script).ok();
        assert_eq!(host.read("pkg/src/m.rs"), "x\n");
    });
}
