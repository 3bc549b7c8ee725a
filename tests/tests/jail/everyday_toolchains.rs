//! A toolchain is shown whole, however it was installed.

use subjail_tests::{TestHost, as_user, as_user_with};

#[track_caller]
fn assert_same_inside(host: &TestHost, script: &str) {
    let outside = host.sh(script).ok().stdout;
    assert!(!outside.is_empty(), "`{script}` must print something");
    host.jailed(&[], script).ok().stdout_is(&outside).stderr_is("");
}

/// A Python at `prefix` that is not the system's. Returns its program.
fn install_python(host: &TestHost, prefix: &str) -> String {
    host.sh(format!("mkdir -p {prefix}/bin && cp -L /usr/bin/python3 {prefix}/bin")).ok();
    format!("{prefix}/bin/python3")
}

#[test]
fn an_sdk_brings_folders_of_any_name() {
    as_user(|host| {
        for (prefix, marker) in [
            ("~/a/unpacked", "LICENSE.txt"),
            ("~/b/unpacked-1.2", "other"),
            ("~/c/tool", "other"),
            ("~/sdk/unpacked", "other"),
            ("/srv/outside/unpacked", "VERSION"),
        ] {
            host.write(format!("{prefix}/{marker}"), "");
            host.write(format!("{prefix}/stdlib/prelude"), prefix);
            host.write_script(format!("{prefix}/bin/tool"), "cd ${0%/bin/*}; cat std*/prelude");
            assert_same_inside(&host.with_path(format!("{prefix}/bin")), "tool");
        }
    });
}

#[test]
fn a_launcher_finds_the_programs_beside_it_and_behind_it() {
    as_user(|host| {
        let host = host.with_path(host.mkdir("~/.local/bin")).with_path("~/.one/bin");
        host.write_script("~/.one/engines/1/run", "echo one");
        host.write_script("~/.one/bin/one", r#"exec "$(dirname "$0")/../engines/1/run""#);

        host.write_script("~/apps/second/helper", "echo two");
        let two =
            host.write_script("~/apps/second/two", r#""$(dirname "$(realpath "$0")")/helper""#);
        host.symlink(two, "~/.local/bin/two");

        host.write("~/apps/three-3.0/greeting", "three\n");
        host.write_script("~/apps/three-3.0/start", "cat ~/apps/three*/greeting");
        host.write_script("~/.local/bin/three", r#"exec "$HOME/apps/three-3.0/start" "$@""#);

        host.sh("/usr/bin/python3 -m venv --without-pip ~/envs/four").ok();
        let python = host.path_str("~/envs/four/bin/python");
        let four = format!("#!{python}\nimport sys; print(sys.prefix)\n");
        host.chmod(host.write("~/.local/bin/four", four), 0o755);

        host.write("~/.local/share/five/words.py", "WORD = 'five'\n");
        host.write("~/.local/share/five/main.py", "import words; print(words.WORD)\n");
        let five = "top=$(dirname \"$0\")/..\nexec python3 -B \"$top/share/five/main.py\"";
        host.write_script("~/.local/bin/five", five);

        host.write_script("~/apps/sixth/start", "echo six");
        host.write_script("~/.local/bin/six", "TOP=\"$HOME/apps/sixth\"\nexec \"${TOP}/start\"");

        assert_same_inside(&host, "one && two && three && four && five && six");
    });
}

#[test]
fn conda_anywhere_has_its_named_environments() {
    as_user(|host| {
        host.write_script("~/science/condabin/conda", "exec ~/s*/e*/$1/bin/tool");
        host.mkdir("~/science/conda-meta");
        host.write_script("~/science/envs/a/bin/tool", "echo a");
        host.write_script("/srv/outside/envs/b/bin/tool", "echo b");
        host.write("~/.condarc", "envs_dirs:\n  - /srv/outside/envs\n");
        host.write_script("~/by-prefix/bin/tool", "echo c");
        host.mkdir("~/by-prefix/conda-meta");
        host.write("~/notes/a", "");
        host.write("~/.conda/environments.txt", "/home/tester/notes\n/home/tester/by-prefix\n");
        let host = host.with_path("~/science/condabin");
        assert_same_inside(
            &host,
            "conda a && /srv/outside/envs/b/bin/tool && ~/by-prefix/bin/tool",
        );
        host.jailed(&[], "ls ~/notes").exits(2);
    });
}

#[test]
fn a_virtual_environment_has_the_python_under_it() {
    as_user(|host| {
        let python = install_python(host, "~/pythons/mine");
        let check = "-c 'import sys; print(sys.prefix, sys._base_executable)'";
        host.sh(format!("{python} -m venv --without-pip .venv")).ok();
        assert_same_inside(host, &format!(".venv/bin/python {check}"));

        host.sh(format!("rm -r .venv; {python} -m venv --without-pip part/py")).ok();
        assert_same_inside(&host.with_path("part/py/bin"), &format!("python3 {check}"));

        host.sh(format!("{python} -m venv --without-pip ~/envs/app; ln -s ~/envs/app .venv")).ok();
        assert_same_inside(host, &format!(".venv/bin/python {check}"));
    });
}

#[test]
fn the_environments_that_tools_keep_for_a_project_are_there() {
    as_user(|host| {
        host.write("~/.config/pypoetry/config.toml", "[virtualenvs]\npath = \"~/moved\"\n");
        let places = [
            "~/.local/share/hatch/env/virtual/app/Ab12/app",
            "~/.cache/pypoetry/virtualenvs/app-Ab12",
            "~/.local/share/pdm/venvs/app",
            "~/.virtualenvs/app",
            "~/moved/app-Ab12",
        ];
        for place in places {
            host.write_script(format!("{place}/bin/tool"), "echo $0");
        }
        assert_same_inside(host, &places.map(|place| format!("{place}/bin/tool")).join(" && "));
    });
}

#[test]
fn a_program_is_never_swapped_for_another_in_silence() {
    as_user(|host| {
        let own = host.write_script("~/notes/date", "echo mine");
        host.symlink(&own, "tools/date");
        let host = host.with_path("tools");
        host.sh("date").ok().stdout_is("mine\n");
        let flag = format!("`--read {}` shows it", own.display());
        host.subjail(["run", "--", "date"]).exits(125).stdout_is("").stderr_has(&flag);
        host.jailed(&[], "date").ok().stderr_has(&flag);
        let own = host.path_str(own);
        host.subjail(["run", "--read", &own, "--", "date"]).ok().stdout_is("mine\n").stderr_is("");
    });
}

#[test]
fn installations_under_opt_work_by_their_paths() {
    as_user_with(
        |setup| {
            setup.replace_folder("/opt");
            setup.write("/opt/vendor/browser/libgl.so", "");
            setup.write_script("/opt/vendor/browser/start", "echo browser");
            setup.write("/opt/jdk-21.0/data/greeting", "jdk\n");
            setup.write_script("/opt/jdk-21.0/bin/java", "cat /opt/jdk/data/greeting");
            setup.symlink("jdk-21.0", "/opt/jdk");
            setup.mount_tmpfs("/opt/jdk-21.0/mounted", "size=1m");
            setup.write_script("/opt/jdk-21.0/mounted/tool", "echo mounted");
        },
        |host| {
            let script = "/opt/vendor/browser/start && /opt/jdk/bin/java && /opt/jdk/mounted/tool";
            assert_same_inside(host, script);
        },
    );
}

#[test]
fn a_user_can_describe_a_tool_of_their_own() {
    as_user(|host| {
        host.write("~/.acme/packages/a", "cached\n");
        host.write("~/.acme/acme.ini", "mirror = near\ntoken = made-up\n");
        host.write("~/.acme/history", "");
        let script =
            "cd ~/.acme && touch packages/b && ls && cat packages/a acme.ini && echo $ACME_MODE";
        let host = host.with_env("ACME_MODE", "fast");
        host.jailed(&[], script).exits(2);
        host.write(
            "~/.config/subjail/config.toml",
            "[toolchains.acme]\nhome = ['$ACME_HOME', '~/.acme']\ncaches = ['packages']\n\
             settings = ['*.ini']\nvariables = ['ACME_MODE']\n",
        );
        host.jailed(&[], script)
            .ok()
            .stdout_is("acme.ini\npackages\ncached\nmirror = near\nfast\n");
        assert!(!host.exists("~/.acme/packages/b"));

        host.write("~/.config/subjail/config.toml", "[toolchains.acme]\ncache = []\n");
        host.jailed(&[], "true").exits(125).stderr_has("line 2").stderr_has("`caches`");
    });
}
