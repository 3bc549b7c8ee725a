//! `--hide`, `--protect` and `--only` share git's syntax, and no entry is silently idle.

use subjail_tests::{TestHost, as_user};

/// Tries to write each of `files` in a jail with `flags`, applies that, and gives those that changed.
#[track_caller]
fn changed(host: &TestHost, flags: &[&str], files: &str) -> String {
    let script =
        format!("for f in {files}; do mkdir -p $(dirname $f); echo child >> $f; done; true");
    host.jailed(&[&["-w", "--apply"], flags].concat(), script).ok();
    let found =
        host.sh(format!("grep -ls child {files}; sed -i /child/d {files} 2>/dev/null; true")).ok();
    found.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn project(host: &TestHost) {
    for file in
        ["Cargo.lock", "a.md", "src/main.rs", "src/gen/x.rs", "lib/src/Cargo.lock", "docs/b.md"]
    {
        host.write(file, "old\n");
    }
    host.git_init();
}

#[test]
fn protect_takes_patterns_which_hold_for_new_files_too() {
    as_user(|host| {
        project(host);
        let files = "Cargo.lock lib/src/Cargo.lock new/yarn.lock a.md";
        assert_eq!(changed(host, &["--protect", "*.lock"], files), "a.md");
        assert_eq!(
            changed(host, &["--protect", "Cargo.lock", "--protect", "*.{md,txt}"], files),
            "new/yarn.lock"
        );
        let excepted = ["--protect", "*.lock", "--protect", "!/Cargo.lock"];
        assert_eq!(changed(host, &excepted, files), "Cargo.lock a.md");
        host.refuses(&["-w", "--protect", "*.lock"], "probe write lib/src/Cargo.lock");
        host.jailed(
            &["-w", "--protect", "*.lock"],
            "git commit -qam 'locks work in .git' --allow-empty",
        )
        .ok();
    });
}

#[test]
fn a_folder_with_brackets_in_its_name_is_taken_as_it_is() {
    as_user(|host| {
        host.write("app/[id]/page.tsx", "");
        for pattern in ["app/[id]/**", "/app/[id]/*.tsx"] {
            host.refuses(&["-w", "--protect", pattern], "probe write 'app/[id]/page.tsx'");
        }
        host.refuses(&["--hide", "app/[id]/*.tsx"], "probe read 'app/[id]/page.tsx'");
    });
}

#[test]
fn only_takes_patterns_exceptions_and_paths_that_are_still_to_come() {
    as_user(|host| {
        project(host);
        let files =
            "a.md docs/b.md docs/new/c.md docs/d.txt src/main.rs src/gen/x.rs lib/src/y out/z";
        assert_eq!(changed(host, &["--only", "*.md"], files), "a.md docs/b.md docs/new/c.md");
        assert_eq!(changed(host, &["--only", "docs/*.md"], files), "docs/b.md");
        assert_eq!(changed(host, &["--only", "src", "--only", "!src/gen"], files), "src/main.rs");
        assert_eq!(changed(host, &["--only", "out"], files), "out/z");
        for probe in ["probe write src/main.rs", "probe write .git/config"] {
            host.refuses(&["-w", "--only", "*.md"], probe);
        }
    });
}

#[test]
fn patterns_hold_from_settings_files_and_in_nested_jails() {
    as_user(|host| {
        project(host);
        host.write(
            "~/.config/subjail/config.toml",
            "[defaults]\nprotect = [\"*.lock\", \"absent\"]\n",
        );
        host.write(
            ".subjail.toml",
            "only = [\"*.lock\", \"/src/**/*.rs\"]\nprotect = [\"gen/\"]\n",
        );
        let files = "Cargo.lock a.md src/main.rs src/new.rs src/gen/new.rs";
        assert_eq!(changed(host, &[], files), "src/main.rs src/new.rs");

        host.sh("rm .subjail.toml").ok();
        let nested = "subjail run -w --apply -- sh -c 'echo > new.lock; echo > new.txt; echo > new.md'; ls new*";
        host.jailed(&["-w", "--only", "*.md"], nested).ok().stdout_is("new.md\n").lacks("absent");
    });
}

#[test]
fn a_name_hides_at_any_depth_of_every_granted_folder() {
    as_user(|host| {
        host.write(".gitignore", "node_modules/\n");
        host.git_init();
        let files = "notes a/notes node_modules/p/x.log ~/data/y.log";
        files.split(' ').for_each(|file| drop(host.write(file, "private\n")));
        let script = format!("cat {files} 2>/dev/null | wc -l");
        let seen = |hide: &[&str]| {
            let flags: Vec<_> = hide.iter().flat_map(|entry| ["--hide", entry]).collect();
            host.jailed(&[&["--read", "~/data"], &flags[..]].concat(), &script).ok().stdout
        };
        assert_eq!(seen(&[]), "4\n");
        assert_eq!(seen(&["notes", "*.log"]), "0\n");
        assert_eq!(seen(&["/notes", "~/data/*.log"]), "2\n");
    });
}

#[test]
fn an_entry_that_cannot_mean_what_it_seems_to_is_refused() {
    as_user(|host| {
        project(host);
        host.mkdir("tmp");
        for (entries, cause) in [
            (&[" "][..], "is empty"),
            (&["*.[ch"], "not closed"),
            (&["src\\main.rs"], "backslash"),
            (&["$HOME/keys"], "not expanded"),
            (&["*.pem,*.key"], "like a list"),
            (&["*.lock,.env"], "like a list"),
            (&["*.lock # locks"], "like a list"),
            (&["*.lock:*.md"], "like a list"),
            (&["*.{lock, md}"], "like a list"),
            (&["*.@(lock|md)"], "regular expression"),
            (&[".*\\.lock"], "regular expression"),
            (&["'*.lock'"], "quotes"),
            (&["!a.md"], "excepts nothing"),
            (&["../*.md"], "outside"),
        ] {
            for flag in ["--hide", "--protect", "--only"] {
                let flags: Vec<_> = entries.iter().flat_map(|entry| [flag, entry]).collect();
                host.jailed(&flags, "true").exits(125).stderr_has(cause);
            }
        }
        for name in ["*.py,cover", "*.pdf:Zone.Identifier", "*.app\\ copy"] {
            host.jailed(&["--hide", name], "true").ok();
        }
        host.jailed(&["--hide", "src", "--hide", "!src/main.rs"], "true")
            .exits(125)
            .stderr_has("FOLDER/*");
        host.jailed(&["--protect", "/tmp"], "true").exits(125).stderr_has("`./tmp`");
    });
}

#[test]
fn a_plain_path_that_matches_nothing_gets_a_notice() {
    as_user(|host| {
        project(host);
        for flag in ["--hide", "--protect", "--only"] {
            host.jailed(&["-w", flag, "srcc"], "true")
                .ok()
                .stderr_has(&format!("`{flag} srcc` names nothing"));
        }
        host.jailed(&["--protect", "scr/*.rs"], "true").ok().stderr_has("names nothing");
        host.write("app/[id].tsx", "");
        host.jailed(&["--protect", "x.rs", "--hide", "app/[id].tsx"], "ls app")
            .ok()
            .stdout_is("")
            .stderr_is("");
        host.write(".subjail.toml", "protect = [\"Crago.lock\"]\n");
        host.jailed(&[], "true")
            .ok()
            .stderr_has(".subjail.toml`: `--protect Crago.lock` names nothing");
    });
}

#[test]
fn a_commit_does_not_carry_a_protected_file_onto_a_branch() {
    as_user(|host| {
        project(host);
        let script = "touch new.lock new.c; git add -A; git commit -qm both";
        host.jailed(&["-w", "--protect", "*.lock"], script).ok();
        host.subjail(["apply", "--branch", "b"]).exits(125).stderr_has("committed `new.lock`");
        host.sh("subjail apply --branch b -- . && git diff --name-only HEAD b")
            .ok()
            .stdout_is("new.c\n");
    });
}
