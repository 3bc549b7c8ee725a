//! Real package managers and git extensions work in a jail with the user's set-up.

use subjail_tests::{TestHost, as_user};

/// The same host with one of the pinned tools linked from `~/.local/bin`.
fn with_tool(host: &TestHost, pattern: &str) -> TestHost {
    let bin = host.mkdir("~/.local/bin");
    host.sh(format!(
        "ln -s $(realpath -e {}/{pattern} | head -n 1) ~/.local/bin/",
        host.tools().display()
    ))
    .ok();
    host.with_path(bin)
}

/// The same host with a launcher for each of these Python modules of the pinned tools.
fn with_modules(host: &TestHost, modules: &[&str]) -> TestHost {
    let python = host.tools().join("venv/bin/python");
    for module in modules {
        let launcher = format!("exec {} -m {module} \"$@\"", python.display());
        host.write_script(format!("~/.local/bin/{module}"), &launcher);
    }
    host.with_path("~/.local/bin")
}

/// A Node project, with the packages `one` and `two` as archives.
fn node_project(host: &TestHost) {
    for name in ["one", "two"] {
        host.write("package/package.json", format!(r#"{{"name": "{name}", "version": "1.0.0"}}"#));
        host.write("package/index.js", format!("console.log('{name}')"));
        host.sh(format!("tar czf {name}.tgz package && rm -r package")).ok();
    }
    host.write("package.json", r#"{"name": "app"}"#);
}

#[test]
fn go_from_an_sdk_in_the_home() {
    as_user(|host| {
        let unpack = "sdk=$PWD; cd $(go env GOROOT); \
                      cp -RL --parents VERSION bin/go pkg/tool/*/compile pkg/tool/*/buildid src/unsafe $sdk; \
                      cp go.env $sdk; true";
        host.sh(unpack).cwd(host.mkdir("~/tools/go")).ok();
        host.write("go.mod", "module app\ngo 1.19\n");
        host.write("app.go", "package app\nimport \"unsafe\"\nconst Size = unsafe.Sizeof(0)\n");
        let output = host.with_path("~/tools/go/bin").jailed(&[], "go build && go env GOROOT").ok();
        output.stdout_is("/home/tester/tools/go\n");
    });
}

#[test]
fn poetry_and_hatch_find_the_environments_that_they_made() {
    as_user(|host| {
        let host = with_modules(host, &["poetry", "hatch"]);
        host.write(
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\n[tool.poetry]\npackage-mode = false\n\
             [tool.hatch.envs.default]\nskip-install = true\ninstaller = 'uv'\n",
        );
        for tool in ["poetry", "hatch"] {
            let mark = "import sys; open(sys.prefix + '/mark', 'x').write(sys.prefix)";
            host.sh(format!("{tool} run python -c \"{mark}\"")).ok();
            let read = "import sys; print(open(sys.prefix + '/mark').read())";
            host.jailed(&[], format!("{tool} run python -c \"{read}\"")).ok().stdout_has(tool);
        }
    });
}

#[test]
fn pytest_and_ruff_make_their_caches_in_a_read_only_jail() {
    as_user(|host| {
        let host = with_modules(host, &["pytest", "ruff"]);
        host.write("pyproject.toml", "");
        host.write("test_app.py", "def test_it():\n    pass\n");
        host.git_init();
        host.jailed(&[], "ruff check && pytest -q -W error").ok().stdout_has("1 passed");
    });
}

#[test]
fn pre_commit_judges_a_commit_with_the_hooks_in_its_cache() {
    as_user(|host| {
        let hooks = host.with_workspace("~/hooks");
        hooks.write(".pre-commit-hooks.yaml", "- {id: a, name: a, entry: check, language: script}");
        hooks.write_script("check", "echo judged; exit 1");
        hooks.git_init();
        let revision = hooks.sh("git rev-parse HEAD").ok().stdout;
        let config = format!(
            "repos: [{{repo: /home/tester/hooks, rev: '{}', hooks: [id: a]}}]",
            revision.trim()
        );
        host.write(".pre-commit-config.yaml", config);
        host.git_init();
        with_modules(host, &["pre_commit"]).sh("pre_commit install --install-hooks").ok();
        host.jailed(&["-w"], "echo > a; git add a; git commit -m A").exits(1).stderr_has("judged");
    });
}

#[test]
fn git_lfs_works_in_a_read_only_jail_and_in_a_writable_one() {
    as_user(|host| {
        host.git_init();
        host.write("large.bin", "content\n");
        host.sh("git lfs install && git lfs track '*.bin' && git add -A && git commit -qm Large")
            .ok();
        host.write("large.bin", "changed\n");
        host.jailed(&[], "git diff").ok().stdout_has("+oid sha256:").stderr_is("");
        host.jailed(&["-w"], "git checkout -q large.bin && cat large.bin")
            .ok()
            .stdout_is("content\n");
    });
}

#[test]
fn yarn_has_its_global_cache_and_starts_without_the_token_that_it_names() {
    as_user(|host| {
        let host = with_tool(host, "node_modules/@yarnpkg/cli-dist/bin/yarn.js")
            .with_env("NPM_TOKEN", "made-up");
        node_project(&host);
        host.write("~/.yarnrc.yml", "enableTelemetry: false\nnpmAuthToken: \"${NPM_TOKEN}\"\n");
        host.sh("yarn.js add one@file:./one.tgz").ok();
        let script = "yarn.js node -e 'require(`one`)' && echo \"[$NPM_TOKEN]\"";
        host.jailed(&[], script).ok().stdout_is("one\n[]\n");
        host.jailed(&["--env", "NPM_TOKEN"], script).ok().stdout_is("one\n[made-up]\n");
    });
}

#[test]
fn npm_does_not_look_for_an_update_in_each_jail() {
    as_user(|host| {
        host.write("package.json", r#"{"name": "app", "scripts": {"test": "sleep 1"}}"#);
        let test = || host.subjail(["run", "--", "npm", "test"]).ok();
        host.write("~/.npmrc", "registry=http://registry.test/\n");
        test().stderr_has("registry.test");
        host.write("~/.npm/_update-notifier-last-checked", "");
        test().stderr_is("");
    });
}

#[test]
fn bun_installs_across_mounts() {
    as_user(|host| {
        let host = with_tool(host, "node_modules/@oven/*/bin/bun");
        node_project(&host);
        host.write("~/.bunfig.toml", "install.registry = 'http://registry.test/'\n");
        host.sh("bun add ./one.tgz").ok();
        let script = "bun add --silent ./two.tgz && bun -e 'require(`one`); require(`two`)'";
        host.jailed(&["-w"], script).ok().stdout_is("one\ntwo\n");
    });
}

#[test]
fn maven_offline_with_a_cache_that_a_mirror_filled() {
    as_user(|host| {
        let model = "<modelVersion>4.0.0</modelVersion><packaging>pom</packaging>";
        let parent = "<groupId>org</groupId><artifactId>parent</artifactId><version>1</version>";
        host.write(
            "~/mirror/org/parent/1/parent-1.pom",
            format!("<project>{model}{parent}</project>"),
        );
        host.write(
            "pom.xml",
            format!("<project>{model}<parent>{parent}<relativePath/></parent><artifactId>app</artifactId></project>"),
        );
        host.write(
            "~/.m2/settings.xml",
            "<settings><servers><server><id>near</id><password>made-up</password></server></servers>\n\
             <mirrors><mirror><id>near</id><mirrorOf>*</mirrorOf><url>file:///home/tester/mirror</url>\
             </mirror></mirrors></settings>",
        );
        host.sh("mvn -B -q validate && rm -r ~/mirror").ok();
        host.jailed(&[], "mvn -B -q -o validate && cat ~/.m2/settings.xml").ok().lacks("made-up");
    });
}

#[test]
fn gradle_builds_with_the_users_properties_and_without_their_password() {
    as_user(|host| {
        host.write("~/.gradle/gradle.properties", "greeting=hello\nrepoPassword=made-up\n");
        host.write(
            "build.gradle",
            "apply plugin: 'application'\nmainClassName = 'App'\n\
             run { args greeting, findProperty('repoPassword') ?: 'nothing' }\n",
        );
        host.write(
            "src/main/java/App.java",
            "public class App { public static void main(String[] words) {\n\
             System.out.println(String.join(\" \", words)); } }\n",
        );
        host.write(".gitignore", "build/\n.gradle/\n");
        host.git_init();
        let build = "gradle --offline --no-daemon --quiet run";
        host.jailed(&["--scratch"], build).ok().stdout_has("hello nothing\n");
        assert!(!host.exists("build"));
        host.sh(build).ok().stdout_has("hello made-up\n");
    });
}

#[test]
fn pnpm_keeps_its_store() {
    as_user(|host| {
        let host = with_tool(host, "node_modules/@pnpm/exe.*/pnpm");
        node_project(&host);
        host.sh("pnpm add --offline ./one.tgz").ok();
        let store = host.sh("pnpm store path").ok().stdout;
        let script = "pnpm add --offline ./two.tgz >&2 && test ! -e .pnpm-store && pnpm store path";
        host.jailed(&["-w"], script).ok().stdout_is(&store);
    });
}
