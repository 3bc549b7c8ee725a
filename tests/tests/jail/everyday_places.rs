//! Toolchains, homes and workspaces are found wherever people keep them.

use subjail_tests::{TestHost, as_user, as_user_with};

/// Installs `tool` under `prefix`. Like most programs, it needs a file from beside its `bin`.
fn install(host: &TestHost, prefix: &str) -> String {
    host.write(format!("{prefix}/share/greeting"), "works\n");
    let script = r#"cat "$(dirname "$(realpath "$0")")/../share/greeting""#;
    host.path_str(host.write_script(format!("{prefix}/bin/tool"), script))
}

#[track_caller]
fn assert_tool_works(host: &TestHost) {
    host.sh("tool").ok().stdout_is("works\n");
    host.subjail(["run", "--", "tool"]).ok().stdout_is("works\n");
    host.jailed(&["-w"], "tool").ok().stdout_is("works\n");
}

#[track_caller]
fn assert_an_edit_arrives(host: &TestHost) {
    host.write("a.txt", "old\n");
    host.jailed(&[], "cat a.txt").ok().stdout_is("old\n");
    host.jailed(&["-w"], "echo new > a.txt").ok();
    assert_eq!(host.read("a.txt"), "old\n");
    host.subjail(["apply"]).ok();
    assert_eq!(host.read("a.txt"), "new\n");
}

#[test]
fn mise_by_its_shims_and_by_its_path_entries() {
    as_user(|host| {
        install(host, "~/.local/share/mise/installs/tool/1.2.3");
        host.symlink("./1.2.3", "~/.local/share/mise/installs/tool/latest");
        host.write("~/.config/mise/config.toml", "[tools]\ntool = \"latest\"\n");
        let mise = host.write_script(
            "~/.local/bin/mise",
            r#"version=$(grep tool.= ~/.config/mise/config.toml | cut -d '"' -f 2)
               exec ~/.local/share/mise/installs/tool/"$version"/bin/tool"#,
        );
        host.symlink(mise, "~/.local/share/mise/shims/tool");
        assert_tool_works(&host.with_path("~/.local/share/mise/shims"));
        assert_tool_works(&host.with_path("~/.local/share/mise/installs/tool/latest/bin"));
    });
}

#[test]
fn homebrew_in_its_own_home() {
    let prefix = "/home/linuxbrew/.linuxbrew";
    as_user_with(
        |setup| setup.give_to_user(setup.mkdir(prefix)),
        |host| {
            install(host, &format!("{prefix}/Cellar/tool/1.0"));
            host.symlink("../Cellar/tool/1.0/bin/tool", format!("{prefix}/bin/tool"));
            assert_tool_works(&host.with_path(format!("{prefix}/bin")));
        },
    );
}

/// A test cannot add `/nix` to the root, so the store is in another system folder.
#[test]
fn nix_profiles_behind_links_in_run_and_in_the_home() {
    as_user_with(
        |setup| {
            setup.replace_folder("/usr/src");
            setup.symlink(
                install(setup, "/usr/src/store/a-tool"),
                "/usr/src/store/b-profile/bin/tool",
            );
            setup.symlink("/usr/src/store/b-profile", "/usr/src/store/c-system/sw");
            setup.symlink("/usr/src/store/c-system", "/run/current-system");
        },
        |host| {
            assert_tool_works(&host.with_path("/run/current-system/sw/bin"));
            host.symlink("/usr/src/store/b-profile", "~/.local/state/nix/profiles/profile-1-link");
            host.symlink("profile-1-link", "~/.local/state/nix/profiles/profile");
            host.symlink(host.path("~/.local/state/nix/profiles/profile"), "~/.nix-profile");
            assert_tool_works(&host.with_path("~/.nix-profile/bin"));
        },
    );
}

#[test]
fn a_program_unpacked_anywhere_or_linked_from_local_bin() {
    as_user(|host| {
        install(host, "~/apps/tool-1.0");
        assert_tool_works(&host.with_path("~/apps/tool-1.0/bin"));
        host.symlink(install(host, "~/.local/share/pipx/venvs/tool"), "~/.local/bin/tool");
        assert_tool_works(&host.with_path("~/.local/bin"));
    });
}

#[test]
fn a_cache_that_was_moved_to_another_disk() {
    as_user(|host| {
        host.write("/srv/outside/cargo/registry/crate", "cached\n");
        let script = r#"cd "${CARGO_HOME:-$HOME/.cargo}/registry" && touch lock && cat crate"#;
        host.jailed(&[], script).env("CARGO_HOME", "/srv/outside/cargo").ok().stdout_is("cached\n");
        host.symlink("/srv/outside/cargo", "~/.cargo");
        host.jailed(&[], script).ok().stdout_is("cached\n");
    });
}

#[test]
fn a_home_that_is_a_symlink() {
    as_user(|host| {
        host.symlink(host.home(), "/srv/outside/home");
        let host = host.with_env("HOME", "/srv/outside/home");
        let host = host.with_workspace("~/project").with_path("~/.cargo/bin");
        host.write_script("~/.cargo/bin/tool", "echo works");
        host.git_init();
        assert_tool_works(&host);
        host.jailed(&[], "cd && touch file && cd project && git config user.name")
            .ok()
            .stdout_is("Tester\n");
        assert_an_edit_arrives(&host);
    });
}

#[test]
fn dotfiles_that_are_symlinks_or_dangle() {
    as_user(|host| {
        host.write("~/dotfiles/gitconfig", "[user]\nname = Linked\n");
        host.write("~/dotfiles/config/git/ignore", "*.swp\n");
        host.write("~/dotfiles/private", "");
        host.symlink("dotfiles/gitconfig", "~/.gitconfig");
        host.symlink("dotfiles/config", "~/.config");
        host.symlink("nowhere", "~/.npmrc");
        host.symlink(".cargo", "~/.cargo");
        let script = "git config user.name && test ! -e ~/dotfiles/private";
        host.jailed(&[], script).ok().stdout_is("Linked\n");
    });
}

#[test]
fn workspaces_in_odd_places() {
    as_user(|host| {
        let places =
            ["/tmp/work", "/var/tmp/a/b", "/dev/shm/work", "/srv/outside/work", "~/.cache/work"];
        let names = ["~/a,b:c d", "~/back\\slash=\"q\"", "~/new\nline", "~/-ünï"];
        for workspace in places.into_iter().chain(names) {
            let host = host.with_workspace(workspace);
            host.jailed(&[], "pwd").ok().stdout_is(&format!("{}\n", host.workspace().display()));
            assert_an_edit_arrives(&host);
        }
    });
}

#[test]
fn a_workspace_behind_a_symlink_and_a_store_with_an_odd_name() {
    as_user(|host| {
        host.symlink(host.mkdir("/srv/outside/real"), "~/link");
        let host = host.with_env("SUBJAIL_HOME", host.path("~/a,b:c d"));
        assert_an_edit_arrives(&host.with_workspace("~/link"));
    });
}
