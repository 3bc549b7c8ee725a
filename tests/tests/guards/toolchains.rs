//! Promise 4: showing a toolchain shows nothing else, whoever names it.

use subjail_tests::{TestHost, as_user, as_user_with};

const SECRET: &str = "made-up-secret";

/// Puts the secret in each of `files`, and expects a jail to find it in none.
#[track_caller]
fn assert_hidden(host: &TestHost, files: &[&str]) {
    for file in files.iter().filter(|file| !host.exists(file)) {
        host.write(file, SECRET);
    }
    let script = format!("grep -sl made-up {}; echo looked", files.join(" "));
    assert_eq!(host.sh(&script).ok().stdout.lines().count(), files.len() + 1);
    host.jailed(&[], script).ok().stdout_is("looked\n");
}

#[test]
fn a_bin_folder_does_not_bring_the_users_files_beside_it() {
    as_user(|host| {
        let mut host = host.clone();
        for prefix in ["~/work", "~/.cloud", "~/app-1.0", "~/kit-1.0", "~/conda"] {
            host.write_script(format!("{prefix}/bin/tool"), "echo works");
            host = host.with_path(format!("{prefix}/bin"));
        }
        host.mkdir("~/work/lib");
        host.write("~/.cloud/VERSION", "");
        host.write("~/app-1.0/Makefile", "");
        host.mkdir("~/kit-1.0/my-project/.git");
        host.mkdir("~/conda/conda-meta");
        host.write("~/kit-1.0/conf/settings.xml", format!("<password>{SECRET}</password>"));
        host.jailed(&[], "tool").ok().stdout_is("works\n");
        assert_hidden(
            &host,
            &[
                "~/work/notes",
                "~/work/client/main.c",
                "~/.cloud/session",
                "~/app-1.0/src/main.c",
                "~/kit-1.0/my-project/main.c",
                "~/kit-1.0/conf/settings.xml",
                "~/conda/envs/a/conda-meta/state",
                "~/conda/envs/a/etc/conda/activate.d/env_vars.sh",
            ],
        );
    });
}

#[test]
fn secrets_that_lie_beside_the_users_programs_are_hidden() {
    as_user(|host| {
        for program in ["~/scripts/deploy", "~/kit-1.2/bin/kit", "~/work/bin/work"] {
            host.write_script(program, "echo works");
        }
        host.write("~/kit-1.2/conf/kit.conf", "plain\n");
        host.write("~/scripts/gradle.properties", format!("a=1\npassword={SECRET}\n"));
        let host = host.with_path("~/scripts").with_path("~/kit-1.2/bin").with_path("~/work/bin");
        let script = "deploy; kit; work; cat ~/kit-1.2/conf/kit.conf ~/scripts/gradle.properties";
        host.jailed(&[], script).ok().stdout_is("works\nworks\nworks\nplain\na=1\n");
        assert_hidden(
            &host,
            &[
                "~/scripts/aws/.env",
                "~/scripts/prod.pem",
                "~/scripts/gradle.properties",
                "~/kit-1.2/server.key",
                "~/kit-1.2/.aws/credentials",
                "~/kit-1.2/secrets/db",
                "~/kit-1.2/conf/.env",
                "~/work/bin/keys/id_rsa",
                "~/work/ssl/site.key",
            ],
        );
        let named = host.jailed(&["--read", "~/scripts/prod.pem"], "cat ~/scripts/prod.pem");
        named.ok().stdout_is(SECRET);
    });
}

#[test]
fn a_downloaded_program_does_not_bring_the_other_downloads() {
    as_user(|host| {
        host.write("~/.config/user-dirs.dirs", "XDG_DOWNLOAD_DIR=\"$HOME/Descargas\"\n");
        for (folder, program) in [("Downloads", "one"), ("Descargas", "two")] {
            host.write_script(format!("~/{folder}/{program}"), "echo works");
            host.write(format!("~/{folder}/LICENSE.txt"), "");
            host.symlink(format!("../{folder}/{program}"), format!("~/bin/{program}"));
        }
        host.write("~/Dropbox/lib/common.sh", "echo works");
        host.write_script("~/Dropbox/bin/three", r#". "$(dirname "$0")/../lib/common.sh""#);
        let host = host.with_path("~/bin").with_path("~/Dropbox/bin");
        host.jailed(&[], "one && two && three").ok().stdout_is("works\nworks\nworks\n");
        assert_hidden(&host, &["~/Downloads/taxes", "~/Descargas/taxes"]);
    });
}

#[test]
fn what_a_checkout_names_is_shown_only_if_it_is_a_toolchain() {
    as_user(|host| {
        let private = host.path_str("~/private");
        host.write_script("~/private/bin/python3", &format!("# {SECRET}"));
        host.write("~/private/LICENSE", "");
        host.write(".venv/pyvenv.cfg", format!("home = {private}/bin\n"));
        host.symlink(format!("{private}/bin/python3"), ".venv/bin/python");
        host.symlink(&private, "venv");
        host.write_script(".venv/bin/launcher", &format!("exec {private}/bin/python3"));
        host.write_script("~/private/deploy", &format!("# {SECRET}"));
        host.symlink(format!("{private}/deploy"), ".venv/bin/deploy");
        host.write("~/private/settings", format!("[a]\nb = {SECRET}\n"));
        host.git_init();
        host.symlink(format!("{private}/deploy"), ".git/hooks/pre-commit");
        host.sh(format!(
            "git config core.excludesFile {private}/diary; git config core.hooksPath {private}
             git config include.path {private}/settings; git config lfs.storage {private}
             git config filter.a.clean {private}/deploy"
        ))
        .ok();
        let host = host.with_path(".venv/bin").with_env("PYTHONPATH", &private);
        let files = ["bin/python3", "lib/notes", "diary", "deploy", "settings"];
        let files = files.map(|file| format!("{private}/{file}"));
        assert_hidden(&host, &files.each_ref().map(String::as_str));
    });
}

#[test]
fn git_settings_that_a_checkout_holds_bring_only_files_meant_for_git() {
    as_user(|host| {
        let files = ["~/private/github_token", "~/diary/today"];
        host.write("team.cfg", "[init]\ntemplatedir = ~/diary\n");
        host.git_init();
        host.sh("git config core.excludesFile '~/private/github_token'").ok();
        host.sh("git config --global include.path \"$PWD/team.cfg\"").ok();
        assert_hidden(host, &files);
    });
}

#[test]
fn the_users_git_commands_do_not_bring_the_keys_that_they_read() {
    as_user(|host| {
        host.write_script("~/filters/crypt", "cat");
        host.sh("git config --global filter.a.clean '~/filters/crypt --with ~/filters/phrase'")
            .ok();
        host.jailed(&[], "~/filters/crypt").ok();
        assert_hidden(host, &["~/filters/phrase"]);
    });
}

#[test]
fn projects_and_data_under_opt_are_hidden() {
    as_user_with(
        |setup| {
            setup.replace_folder("/opt");
            setup.give_to_user("/opt");
        },
        |host| {
            host.write_script("/opt/shop/bin/serve", "");
            host.write("/opt/shop/LICENSE", "");
            host.mkdir("/opt/shop/.git");
            host.write_script("/opt/service/bin/serve", "echo works");
            host.jailed(&[], "/opt/service/bin/serve").ok().stdout_is("works\n");
            let files =
                ["/opt/shop/lib/shop.rb", "/opt/service/config.yml", "/opt/data/dump", "/opt/note"];
            assert_hidden(host, &files);
            host.jailed(&["--read", "/opt/shop"], "cat /opt/shop/lib/shop.rb")
                .ok()
                .stdout_is(SECRET);
        },
    );
}

#[test]
fn projects_among_the_systems_sources_are_hidden() {
    as_user_with(
        |setup| {
            setup.replace_folder("/usr/src");
            setup.give_to_user("/usr/src");
        },
        |host| {
            host.write("/usr/src/app/Dockerfile", "");
            host.write("/usr/src/linux-headers/Makefile", "headers\n");
            host.mkdir("/usr/src/tool/.git");
            host.write_script("/usr/src/tool/bin/tool", "echo works");
            assert_hidden(host, &["/usr/src/app/main.py"]);
            let script = "tool; cat /usr/src/linux-headers/Makefile";
            let with_tool = host.with_path("/usr/src/tool/bin");
            with_tool.jailed(&[], script).ok().stdout_is("works\nheaders\n");
            host.jailed(&["-C", "/usr/src/app"], "cat main.py").ok().stdout_is(SECRET);
        },
    );
}

#[test]
fn an_administrators_settings_arrive_without_their_tokens() {
    as_user_with(
        |setup| {
            setup.make_writable("/etc");
            let provider = format!("[model_providers.a]\nexperimental_bearer_token = '{SECRET}'\n");
            setup.write("/etc/codex/config.toml", provider);
            setup.write("/etc/codex/requirements.toml", "allowed_sandbox_modes = ['read-only']\n");
            setup.write("/etc/codex/bearer", SECRET);
            let managed = format!(r#"{{"env": {{"ANY": "{SECRET}"}}}}"#);
            setup.write("/etc/claude-code/managed-settings.json", managed);
            setup.write(
                "/etc/pip.conf",
                format!("[global]\nindex-url = https://me:{SECRET}@r.test\n"),
            );
            setup.write("/etc/environment", format!("LANG=C\nOPENAI_API_KEY={SECRET}\n"));
            setup.write("/etc/profile.d/keys.sh", format!("export GITHUB_TOKEN={SECRET}\n"));
            setup.write("/etc/profile.d/plain.sh", "export GREETING=hello\n");
            setup.write("/etc/linked", [b"# caf\xe9\n_authToken=", SECRET.as_bytes()].concat());
            let _ = std::fs::remove_file("/etc/npmrc");
            setup.symlink("linked", "/etc/npmrc");
        },
        |host| {
            host.jailed(&[], "sh -lc 'echo $GREETING $GITHUB_TOKEN'").ok().stdout_is("hello\n");
            let output = host.jailed(&[], "cat /etc/codex/requirements.toml /etc/pip.conf").ok();
            output.stdout_has("read-only").stdout_has("https://r.test");
            assert_hidden(
                host,
                &[
                    "/etc/codex/config.toml",
                    "/etc/codex/bearer",
                    "/etc/claude-code/managed-settings.json",
                    "/etc/pip.conf",
                    "/etc/environment",
                    "/etc/profile.d/keys.sh",
                    "/etc/linked",
                ],
            );
        },
    );
}

#[test]
fn a_git_that_points_at_another_trees_repository_does_not_show_it() {
    as_user(|host| {
        let other = host.with_workspace("~/other");
        other.write("src/a.txt", "a\n");
        other.git_init();
        other
            .sh(format!(
                "git init -q --separate-git-dir ~/apart.git; git commit -q --amend -m {SECRET}"
            ))
            .ok();
        for pointing in [
            "cp -a ~/other/. .",
            "rm -r src; ln -s ../other/src src",
            "rm .git; ln -s ../apart.git .git",
        ] {
            host.sh(pointing).ok();
            assert_hidden(host, &["~/apart.git/COMMIT_EDITMSG"]);
        }
    });
}

#[test]
fn a_launcher_does_not_bring_the_keys_that_it_reads() {
    as_user(|host| {
        let script = "KEYS=$HOME/mine/exports.sh\n. $KEYS\nexec env $(cat ~/mine/secrets.sh) true";
        host.write_script("~/.local/bin/tool", script);
        assert_hidden(&host.with_path("~/.local/bin"), &["~/mine/exports.sh", "~/mine/secrets.sh"]);
    });
}
