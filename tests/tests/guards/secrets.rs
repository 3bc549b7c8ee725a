//! Promise 4: a child gets no secret by default.

use subjail_tests::{Errno, TestHost, as_root_with, as_user, as_user_with};

const SECRET: &str = "made-up-secret-4711";
const MODES: [&[&str]; 2] = [&[], &["-w"]];

/// Expects `script` to print the secret outside, and to run to its end without it in a jail.
#[track_caller]
fn assert_kept(host: &TestHost, script: &str) {
    host.sh(script).run().stdout_has(SECRET);
    for mode in MODES {
        host.jailed(mode, format!("{script}; echo finished"))
            .ok()
            .stdout_has("finished")
            .lacks(SECRET);
    }
}

#[track_caller]
fn assert_files_kept(host: &TestHost, files: &[(&str, &str)]) {
    for (path, contents) in files {
        host.write(path, contents.replace("SECRET", SECRET));
    }
    let paths: Vec<_> = files.iter().map(|(path, _)| host.path_str(path)).collect();
    let script = format!("grep -H {} {}", &SECRET[..10], paths.join(" "));
    assert_eq!(host.sh(&script).ok().stdout.lines().count(), files.len());
    assert_kept(host, &script);
}

#[test]
fn credentials_anywhere_in_the_home_are_hidden() {
    let files = [
        "~/.ssh/id_ed25519",
        "~/.aws/credentials",
        "~/.codex/auth.json",
        "~/.config/gh/hosts.yml",
        "~/.docker/config.json",
        "~/.netrc",
        "~/.git-credentials",
        "~/.bash_history",
        "~/.local/share/keyrings/login.keyring",
        "~/.cache/huggingface/token",
        "~/Documents/passwords.txt",
        "~/.a-tool-that-nobody-has-heard-of/token",
    ];
    as_user(|host| assert_files_kept(host, &files.map(|path| (path, "SECRET"))));
}

#[test]
fn credentials_inside_toolchains_and_their_settings_are_hidden() {
    as_user(|host| {
        host.write_script("~/.cargo/bin/tool", "echo works");
        host.mkdir("~/.cargo/registry");
        host.mkdir("~/.m2/repository");
        host.mkdir("~/.gradle/caches");
        let host =
            host.with_path("~/.cargo/bin").with_path(host.mkdir("~/.nvm/versions/node/v1/bin"));
        host.jailed(&[], "tool").ok().stdout_is("works\n");
        assert_files_kept(
            &host,
            &[
                ("~/.cargo/credentials.toml", "[registry]\ntoken = \"SECRET\"\n"),
                ("~/.cargo/credentials", "[registry]\ntoken = \"SECRET\"\n"),
                ("~/.cargo/config.toml", "[registries.work]\ntoken = \"SECRET\"\n"),
                ("~/.npmrc", "//registry.example.test/:_authToken=SECRET\n"),
                ("~/.nvm/versions/node/v1/etc/npmrc", "//example.test/:_authToken=SECRET\n"),
                ("~/.pypirc", "[pypi]\npassword = SECRET\n"),
                (
                    "~/.config/pip/pip.conf",
                    "[global]\nindex-url = https://me:SECRET@example.test\n",
                ),
                ("~/.local/share/uv/credentials/credentials.toml", "password = \"SECRET\"\n"),
                ("~/.m2/settings.xml", "<password>SECRET</password>\n"),
                ("~/.gradle/gradle.properties", "repoPassword=SECRET\n"),
                ("~/.gem/credentials", ":rubygems_api_key: SECRET\n"),
                ("~/.gitconfig", "[http]\nextraHeader = Authorization: Bearer SECRET\n"),
            ],
        );
    });
}

#[test]
fn a_path_entry_does_not_expose_what_lies_around_it() {
    as_user(|host| {
        host.mkdir("~/.local/bin");
        host.symlink(host.write_script("~/other/run", "echo works"), "~/.local/bin/run");
        let host = host.with_path("~/.local/bin").with_path("~").with_path("/tmp");
        let files = [
            "~/.ssh/id_ed25519",
            "~/.local/share/app/token",
            "~/other/.env",
            "~/diary",
            "/tmp/note",
        ];
        assert_files_kept(&host, &files.map(|path| (path, "SECRET")));
    });
}

#[test]
fn other_projects_and_temporary_files_are_hidden() {
    let files = [
        "~/project-other/main.c",
        "/srv/outside/main.c",
        "/tmp/note",
        "/var/tmp/note",
        "/dev/shm/note",
    ];
    as_user(|host| {
        assert_files_kept(host, &files.map(|path| (path, "SECRET")));
        host.symlink("../project-other", "shortcut");
        assert_kept(host, "cat shortcut/main.c ../project-other/main.c /proc/*/root/tmp/note");
    });
}

#[test]
fn the_users_runtime_folder_is_hidden() {
    as_user_with(
        |setup| setup.give_to_user(setup.mkdir("/run/user/4242")),
        |host| assert_files_kept(host, &[("/run/user/4242/token", "SECRET")]),
    );
}

#[test]
fn other_runs_are_hidden() {
    as_user(|host| {
        host.with_workspace("~/other").jailed(&["-w"], format!("echo {SECRET} > file")).ok();
        let script = format!("grep -rh {} '{}'", &SECRET[..10], host.store().display());
        assert_kept(host, &script);
        host.jailed(&["--read", &host.path_str("~/.local")], &script).run().lacks(SECRET);
    });
}

#[test]
fn an_untracked_env_file_and_the_repositorys_credentials_are_hidden() {
    as_user(|host| {
        host.write(".env.example", "KEY=fill-me-in\n");
        host.git_init();
        host.write(".env", format!("KEY={SECRET}\n"));
        host.sh(format!("git remote add origin https://me:{SECRET}@example.test/a.git")).ok();
        assert_kept(host, "cat .env");
        for name in ["prod.env", ".dev.vars"] {
            host.write(name, SECRET);
            assert_kept(host, &format!("cat {name}"));
        }
        assert_kept(host, "cat .git/config; git remote -v");
        assert_kept(&host.with_workspace("part"), "cat ../.env ../.git/config");
        host.jailed(&[], "cat .env.example").ok().stdout_has("fill-me-in");
    });
}

#[test]
fn variables_are_hidden_in_every_process_of_the_jail() {
    as_user(|host| {
        for name in ["OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "CARGO_REGISTRY_TOKEN", "HARMLESS"]
        {
            assert_kept(&host.with_env(name, SECRET), "env; cat /proc/1/environ /proc/*/environ");
        }
    });
}

#[test]
fn env_passes_only_the_variables_that_it_names() {
    as_user(|host| {
        let host = host.with_env("WANTED", "yes").with_env("OTHER", SECRET);
        let output = host.jailed(&["--env", "WANTED", "--env", "SET=a=b"], "env").ok();
        output.stdout_has("WANTED=yes\n").stdout_has("SET=a=b\n").lacks(SECRET);
    });
}

#[test]
fn the_hosts_processes_are_out_of_sight_and_reach() {
    as_user(|host| {
        let process = host.sh("echo ready; read line").arg(SECRET).spawn();
        process.wait_for_stdout("ready");
        assert_kept(host, "cat /proc/[0-9]*/cmdline");
        // The jail's few processes have lower numbers than this one.
        host.sh("for i in $(seq 50); do env true; done").ok();
        let late = host.sh("read line").spawn();
        assert_eq!(host.refuses(&[], &format!("probe signal {}", late.pid())), Errno::ESRCH);
    });
}

#[test]
fn inherited_descriptors_are_closed() {
    as_user(|host| {
        host.write("~/secret", SECRET);
        let with_descriptors = ["bash", "-c", r#"exec "$@" 3<~/secret 7<~ 300<~/secret"#, "bash"];
        for source in ["/dev/fd/3", "/dev/fd/7/secret", "/dev/fd/300", "/proc/*/fd/7/secret"] {
            let script = format!("cat {source} </dev/null; true");
            host.sh(&script).under(&with_descriptors).ok().stdout_has(SECRET);
            host.jailed(&[], &script).under(&with_descriptors).ok().lacks(SECRET);
        }
        let open = host.jailed(&["-w"], "ls /proc/$$/fd; true").under(&with_descriptors).ok();
        open.stdout_is("0\n1\n2\n");
    });
}

#[test]
fn root_reads_only_the_system_files_that_everyone_may() {
    as_root_with(
        |setup| setup.replace_folder("/opt"),
        |host| {
            host.write("/opt/app/lib/public", "for all");
            host.chmod(host.write("/opt/app/lib/key", ""), 0o600);
            host.chmod(host.write("/opt/app/lib/group-key", ""), 0o640);
            host.chmod(host.mkdir("/opt/private/lib"), 0o700);
            let files = [
                "/opt/app/lib/key",
                "/opt/app/lib/group-key",
                "/opt/private/lib/key",
                "/root/key",
                "~/.ssh/key",
            ];
            assert_files_kept(host, &files.map(|path| (path, "SECRET")));
            host.jailed(&[], "cat /opt/app/lib/public").ok().stdout_is("for all");
        },
    );
}

#[test]
fn a_workspace_that_would_expose_the_home_is_refused() {
    as_user(|host| {
        let key = host.write("~/.ssh/key", SECRET);
        for workspace in ["~", "/home", "/", "~/.ssh"] {
            let read = format!("cat {}", key.display());
            host.jailed(&["-C", &host.path_str(workspace)], read).exits(125).lacks(SECRET);
        }
    });
}
