//! Guards that depend on how the caller's pipes and dotfiles happen to be laid out.

use subjail_tests::{TestHost, as_user, as_user_with};

const SECRET: &str = "made-up-secret";

/// `script` prints the secret unjailed, and does not in a jail.
#[track_caller]
fn is_hidden(host: &TestHost, script: &str) {
    host.sh(script).run().stdout_has(SECRET);
    host.jailed(&[], format!("{script}; echo looked")).ok().stdout_has("looked").lacks(SECRET);
}

#[test]
fn a_child_cannot_use_the_callers_pipes_from_their_other_end() {
    as_user(|host| {
        let feed =
            |jail| format!("echo '{jail} sh -c \"echo echo injected > /proc/self/fd/0\"' | sh");
        host.sh(feed("")).ok().stdout_is("injected\n");
        host.sh(feed("subjail run --").replace("| sh", "| bash")).ok().stdout_is("");

        let steal = |jail| {
            let thief = "timeout 1 head -n 1 /proc/self/fd/3 3>&1 >&2; true";
            format!(
                "{{ echo {SECRET}; {jail} sh -c '{thief}'; touch done; }} | until rm done 2>/dev/null; do sleep 0.05; done"
            )
        };
        host.sh(steal("")).ok().stderr_has(SECRET);
        host.sh(steal("subjail run --")).ok().lacks(SECRET);
    });
}

#[test]
fn a_repository_of_dotfiles_does_not_come_with_its_subfolder() {
    as_user(|host| {
        for (top, file) in [("~/.codex", "auth.json"), ("~/.config", "tool/settings")] {
            host.write(format!("{top}/{file}"), SECRET);
            host.with_workspace(top).git_init();
            is_hidden(
                &host.with_workspace(host.mkdir(format!("{top}/sub"))),
                &format!("cat ../{file}"),
            );
        }
    });
}

#[test]
fn credentials_stay_hidden_where_their_symlinks_lead() {
    as_user(|host| {
        for (folder, file) in [("codex", "auth.json"), ("ssh", "id_ed25519")] {
            host.write(format!("{folder}/{file}"), SECRET);
            host.symlink(host.path(folder), format!("~/.{folder}"));
            is_hidden(host, &format!("cat {folder}/{file}"));
        }
    });
}

#[test]
fn a_checkout_on_the_path_keeps_its_secrets() {
    as_user(|host| {
        host.write_script("~/scripts/tool", "echo works");
        host.write("~/scripts/.env.local", SECRET);
        host.write("~/scripts/.git/config", SECRET);
        let host = host.with_path("~/scripts");
        host.jailed(&[], "tool").ok().stdout_is("works\n");
        is_hidden(&host, "cat ~/scripts/.env.local ~/scripts/.git/config");
    });
}

#[test]
fn a_home_and_a_codex_home_amid_the_system_folders() {
    as_user_with(
        |setup| {
            setup.replace_folder("/opt");
            setup.give_to_user("/opt");
        },
        |host| {
            host.write("/opt/codex/auth.json", SECRET);
            is_hidden(&host.with_env("CODEX_HOME", "/opt/codex"), "cat /opt/codex/auth.json");

            host.write("/opt/me/notes", SECRET);
            host.write_script("/opt/me/.local/bin/tool", "echo works");
            let host = host.with_env("HOME", "/opt/me").with_path("/opt/me/.local/bin");
            is_hidden(&host, "cat ~/notes");
            host.jailed(&[], "tool").ok().stdout_is("works\n");
        },
    );
}
