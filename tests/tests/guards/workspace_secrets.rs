//! Promise 4 inside the granted folders: secret files that git does not track stay hidden.

use subjail_tests::{TestHost, as_user};

const SECRET: &str = "made-up-4711";

/// The files that a search for the secret finds in a jail with `flags`, of all that it finds outside.
#[track_caller]
fn leaks(host: &TestHost, flags: &[&str], files: &[&str]) -> String {
    let script = format!("grep -ls {SECRET} {}; true", files.join(" "));
    assert_eq!(host.sh(&script).ok().stdout.lines().count(), files.len());
    host.jailed(flags, script).ok().stdout
}

fn write_secrets(host: &TestHost, files: &[&str]) {
    files.iter().for_each(|file| drop(host.write(file, format!("TOKEN={SECRET}\n"))));
}

#[test]
fn a_cache_tag_does_not_end_the_search() {
    as_user(|host| {
        let files = ["../other/api/.env"];
        write_secrets(host, &files);
        host.write("../other/CACHEDIR.TAG", "");
        assert_eq!(leaks(host, &["--read", "../other"], &files), "");
    });
}

#[test]
fn untracked_secrets_are_hidden_at_any_depth_with_one_notice() {
    let files = [
        "api/.env",
        "api/deep/.env.production",
        ".envrc",
        ".netrc",
        "certs/server.PEM",
        "config/master.key",
        "deploy/id_ed25519",
        "android/release.keystore",
        "infra/prod.auto.tfvars",
        "infra/.terraform/terraform.tfstate",
        "service-account.json",
        ".aws/credentials",
        ".kube/cache/config",
        "secrets/db/anything",
        "build/out/.env",
        ".git/credentials",
        "certs/old.key.bak",
        "api/#.env#",
    ];
    as_user(|host| {
        host.write(".gitignore", ".aws/\nsecrets/\nbuild/\n.terraform/\n*.key\n");
        host.git_init();
        write_secrets(host, &files);
        for mode in [&[][..], &["-w"]] {
            assert_eq!(leaks(host, mode, &files), "");
        }
        let (_, report) = host.jailed(&[], "true").run_with_report();
        let notice =
            "secrets in `.envrc` and 17 more files are hidden; `--read .envrc` shows that one";
        assert_eq!(report["notices"], serde_json::json!([notice]));
        let named = ["--read", "api/.env", "--read", "certs", "--read", ".aws"];
        assert_eq!(leaks(host, &named, &files), "api/.env\n.aws/credentials\n");
    });
}

#[test]
fn templates_fixtures_certificates_code_and_packages_stay() {
    let tracked = ["tests/server.key", ".env.test", "secrets/sealed.yaml"];
    let untracked = [
        ".env.example",
        "terraform.tfvars.sample",
        "id_rsa.pub",
        "src/secrets/mod.rs",
        "locales/en/auth.json",
        "node_modules/tls/test/key.pem",
    ];
    as_user(|host| {
        write_secrets(host, &tracked);
        host.write("gone.pem", SECRET);
        host.git_init();
        write_secrets(host, &untracked);
        host.write("ca.pem", format!("-----BEGIN CERTIFICATE-----\n{SECRET}\n"));
        let files = [&tracked[..], &untracked, &["ca.pem"]].concat();
        assert_eq!(leaks(host, &[], &files).lines().count(), files.len());

        host.sh("git update-index --split-index && git -c splitIndex.maxPercentChange=100 rm -q --cached gone.pem").ok();
        assert_eq!(leaks(host, &[], &["gone.pem", ".env.test"]), ".env.test\n");
    });
}

#[test]
fn a_secret_is_found_by_its_link_or_by_its_content() {
    let files = ["conf/live", "api/.env", "vault/keys", "project-1a2b.json"];
    as_user(|host| {
        host.write(".gitignore", "project-*\n");
        host.symlink("../conf/live", "api/.env");
        host.git_init();
        write_secrets(host, &["conf/live", "vault/keys"]);
        host.symlink("vault", ".aws");
        host.write(
            files[3],
            format!(r#"{{"private_key": "-----BEGIN PRIVATE KEY-----{SECRET}"}}"#),
        );
        assert_eq!(leaks(host, &["-w"], &files), "");
    });
}

#[test]
fn a_secret_that_no_commit_holds_is_hidden_though_the_index_lists_it() {
    let files = ["a/.env", "b/.env", "c/.env", "shop-3f2a9c01b7de.json"];
    as_user(|host| {
        files[..2].iter().for_each(|file| drop(host.write(file, "TOKEN=\n")));
        host.git_init();
        write_secrets(host, &files);
        let key = format!(r#"{{"private_key": "-----BEGIN PRIVATE KEY-----{SECRET}"}}"#);
        host.write(files[3], key);
        host.sh(
            "git update-index --skip-worktree a/.env; git update-index --assume-unchanged b/.env
            git add --intent-to-add c/.env",
        )
        .ok();
        for mode in [&[][..], &["-w"]] {
            assert_eq!(leaks(host, mode, &files), "");
        }
    });
}

#[test]
fn the_file_that_gits_helper_stores_logins_in_is_hidden() {
    let files = [".git/ours", ".git/every one"];
    as_user(|host| {
        host.git_init();
        write_secrets(host, &files);
        host.sh(r#"git config credential.helper 'store --file=.git/ours'
            git config --global credential.helper 'store --file ".git/every one"'"#)
            .ok();
        assert_eq!(leaks(host, &[], &[files[0], "'.git/every one'"]), "");
    });
}

#[test]
fn a_hard_link_to_a_secret_is_hidden_too() {
    as_user(|host| {
        host.git_init();
        write_secrets(host, &["api/.env", "~/.netrc", "notes"]);
        host.sh("ln api/.env live && ln ~/.netrc logins && ln notes more-notes").ok();
        for mode in [&[][..], &["-w"]] {
            assert_eq!(leaks(host, mode, &["live", "logins", "more-notes"]), "more-notes\n");
        }
    });
}

#[test]
fn a_login_that_was_typed_into_a_pull_is_left_out_of_the_reflog() {
    as_user(|host| {
        host.write("a", "1\n");
        host.git_init();
        host.sh(format!(
            "git branch -M main && git clone -q . ~/remote && git -C ~/remote commit -qm more --allow-empty
             url=https://me:{SECRET}@r.test/a; git -c url.$HOME/remote.insteadOf=$url pull -q $url main"
        ))
        .ok();
        for mode in [&[][..], &["-w"]] {
            assert_eq!(leaks(host, mode, &[".git/logs/HEAD", ".git/logs/refs/heads/main"]), "");
        }
        let script = "git commit -qm own --allow-empty && git reflog -2 --format=%gs";
        let entries = "commit: own\npull -q https://r.test/a main: Fast-forward\n";
        host.jailed(&["-w"], script).ok().stdout_is(entries);
    });
}

#[test]
fn a_login_is_found_in_one_reflog_among_many() {
    as_user(|host| {
        host.write("a", "1\n");
        host.git_init();
        host.sh(format!(
            "git branch -M main && git clone -q . ~/remote
             seq -f 'create refs/heads/topic%g HEAD' 300 | git update-ref --stdin
             url=https://me:{SECRET}@r.test/a
             git -c url.$HOME/remote.insteadOf=$url pull -q $url main:review/theirs"
        ))
        .ok();
        for mode in [&[][..], &["-w"]] {
            assert_eq!(leaks(host, mode, &[".git/logs/refs/heads/review/theirs"]), "");
        }
    });
}

#[test]
fn a_reftable_shows_its_whole_reflog_without_the_logins() {
    as_user(|host| {
        host.sh("git config --global user.name Tester; git config --global user.email t@r.test")
            .ok();
        for hash in ["sha1", "sha256"] {
            let host = host.with_workspace(host.mkdir(format!("~/{hash}")));
            // The log spans many blocks, one message needs a longer varint, and an entry is deleted.
            host.sh(format!(
                "git init -q -b main --ref-format=reftable --object-format={hash}
                 echo 1 > a; git add a; git commit -qm first
                 git clone -q . ../remote-{hash}; git -C ../remote-{hash} commit -qm more --allow-empty
                 seq -f 'create refs/heads/topic%g HEAD' 500 | git update-ref --stdin
                 url=https://me:{SECRET}@r.test/$(seq -s- 60)
                 git -c url.$HOME/remote-{hash}.insteadOf=$url pull -q $url main
                 git pack-refs --all
                 for n in 2 3; do echo $n > a; git stash push -qm $url; done; git stash drop -q"
            ))
            .ok();
            let log = "git log -g --all --format='%gd %H %gn %gs'; git stash list; git fsck";
            let outside = host.sh(log).ok().stdout;
            assert_eq!(outside.matches(SECRET).count(), 4);
            let expected = outside.replace(&format!("me:{SECRET}@"), "");
            for mode in [&[][..], &["-w"]] {
                host.jailed(mode, log).ok().stdout_is(&expected);
            }

            let nested = format!("subjail run -- sh -c \"{log}\"");
            let script = format!("{nested} && git pack-refs --all && {nested}");
            host.jailed(&["-w"], script).ok().stdout_is(&expected.repeat(2));
            host.jailed(&["-w", "--name", hash], "echo 4 > a; git commit -qam own").ok();
            host.subjail(["apply", hash]).ok();
            host.sh(format!("git log -1 --format=%s refs/subjail/{hash} --"))
                .ok()
                .stdout_is("own\n");
            host.sh(log).ok().stdout_has(SECRET);
        }
    });
}

#[test]
fn settings_show_without_their_secrets_and_keep_them_on_the_host() {
    let files = ["web/.npmrc", "gradle.properties", "vendor/lib/.git/config", ".git/extra"];
    as_user(|host| {
        host.write(".gitignore", "vendor/\n");
        host.git_init();
        let npmrc = format!("registry=https://r.test/\n//r.test/:_authToken={SECRET}\n");
        host.write(files[0], &npmrc);
        host.write(files[1], format!("org.gradle.caching=true\nrepoPassword={SECRET}\n"));
        host.write(files[3], format!("[http]\nextraHeader = Authorization: {SECRET}\n"));
        host.sh(format!(
            "git config include.path extra; git init -q vendor/lib; \
             git -C vendor/lib remote add origin https://me:{SECRET}@r.test/lib"
        ))
        .ok();
        assert_eq!(leaks(host, &["-w"], &files), "");
        let script = "cat web/.npmrc; git -C vendor/lib remote get-url origin; echo a=b >> web/.npmrc; touch f";
        let output = host.jailed(&["-w"], script).ok();
        output.stdout_is("registry=https://r.test/\nhttps://r.test/lib\n").stderr_has("Read-only");
        host.subjail(["apply"]).ok();
        assert_eq!(host.read(files[0]), npmrc);
    });
}

#[test]
fn a_granted_folder_shows_without_its_credentials() {
    let files = [
        "~/other/api/.env",
        "~/.codex/auth.json",
        "~/.claude/.credentials.json",
        "~/.gemini/oauth_creds.json",
        "~/.local/share/opencode/auth.json",
        "~/.config/gh/hosts.yml",
    ];
    as_user(|host| {
        write_secrets(host, &files);
        host.write("~/.claude/skills/a/SKILL.md", "skill");
        let folders =
            ["~/other", "~/.codex", "~/.claude", "~/.gemini", "~/.local/share", "~/.config"];
        let flags = folders.map(|folder| ["--read", folder]).concat();
        assert_eq!(leaks(host, &flags, &files), "");
        host.jailed(&flags, "cat ~/.claude/skills/a/SKILL.md").ok().stdout_is("skill");
        assert_eq!(leaks(host, &["-w", "--write", "~/other"], &files[..1]), "");
    });
}

#[test]
fn a_key_that_the_jail_makes_is_its_own_work() {
    as_user(|host| {
        host.git_init();
        host.jailed(&["-w"], "echo new > test.key; subjail run -- cat test.key")
            .ok()
            .stdout_is("new\n");
        host.subjail(["apply"]).ok();
        assert_eq!(host.read("test.key"), "new\n");
    });
}

/// Logs a login on the host while a jail runs. `pattern` matches the files that hold the reflog.
fn a_login_logged_during_the_run_is_hidden(host: &TestHost, pattern: &str) {
    host.write("a/b/c/d/e/f", "");
    host.git_init();
    let script = "echo ready; read logs; cat $logs; git log --format=%s | tail -n 1";
    let mut run = host.jailed(&[], script).env("SUBJAIL_LOG", "debug").spawn();
    run.wait_for_stdout("ready");
    let appeared = |file: &str| format!("{}` appeared during the run", host.path_str(file));
    // The deepest folder is the last to be watched.
    write_secrets(host, &["a/b/c/d/e/.netrc"]);
    run.wait_for_stderr(&appeared("a/b/c/d/e/.netrc"));

    host.sh(format!(
        "git update-ref -m 'pull https://me:{SECRET}@r.test/a' HEAD \
         $(git commit-tree -p HEAD -m more HEAD:) && git pack-refs --all"
    ))
    .ok();
    host.sh("git reflog").ok().stdout_has(SECRET);
    let logs = host.sh(format!("ls {pattern}")).ok().stdout.replace('\n', " ");
    logs.split_whitespace().for_each(|file| run.wait_for_stderr(&appeared(file)));
    run.send(format!("{logs}\n"));
    run.wait().exits(0).stdout_is("ready\nStart\n");
}

#[test]
fn a_reflog_that_gains_a_login_during_the_run_is_hidden_and_git_still_works() {
    as_user(|host| {
        a_login_logged_during_the_run_is_hidden(host, ".git/logs/HEAD .git/logs/refs/heads/main");
    });
}

#[test]
fn a_reftable_that_gains_a_login_during_the_run_is_hidden_and_git_still_works() {
    as_user(|host| {
        let host = host.with_env("GIT_DEFAULT_REF_FORMAT", "reftable");
        a_login_logged_during_the_run_is_hidden(&host, ".git/reftable/*.ref");
    });
}

#[test]
fn a_secret_that_is_made_during_the_run_stays_hidden() {
    let files =
        ["api/.env", "new/deep/id_rsa", "a.log", "build/.env", "~/data/.netrc", "web/.npmrc"];
    as_user(|host| {
        host.write(".gitignore", "build/\n");
        ["api/main.c", "build/a.o", "~/data/rows"].iter().for_each(|it| drop(host.write(it, "")));
        host.git_init();
        host.write("web/.npmrc", "registry=https://r.test/\n");
        let search = format!("grep -ls {SECRET} {}", files.join(" "));
        let script = format!("echo ready; read go; {search}; subjail run -- {search}; cat notes");
        for (mode, watched, notes) in
            [("read-only", &files[..], "live"), ("workspace-write", &files[3..5], "")]
        {
            let flags = ["-s", mode, "--read", "~/data", "--hide", "*.log"];
            let mut run = host.jailed(&flags, &script).env("SUBJAIL_LOG", "debug").spawn();
            run.wait_for_stdout("ready");
            write_secrets(host, &files);
            host.write("notes", "live");
            assert_eq!(host.sh(&search).ok().stdout.lines().count(), files.len());
            for file in watched {
                run.wait_for_stderr(&format!("{}` appeared during the run", host.path_str(file)));
            }
            run.send("go\n");
            run.wait().stdout_is(&format!("ready\n{notes}"));
            host.sh(format!("rm notes {}", files.join(" "))).ok();
        }
    });
}
