//! `subjail review` and `apply -p`, in tmux at 80 columns.

use subjail_tests::{TestHost, as_user, wait_until};

/// A command in a tmux of its own. What it leaves is followed by `status N`.
struct Tmux<'a>(&'a TestHost);

impl<'a> Tmux<'a> {
    fn start(host: &'a TestHost, command: &str) -> Self {
        let tmux = Self(host);
        let script = format!("{command}; echo status $? $(stty -a | grep -o '.\\?icanon'); read _");
        tmux.ask(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        tmux
    }

    fn ask(&self, arguments: &[&str]) -> String {
        self.0.command("tmux", ["-u", "-f", "/dev/null"]).args(arguments).ok().stdout
    }

    fn screen(&self) -> String {
        self.ask(&["capture-pane", "-p"])
    }

    /// Presses `keys`, by tmux's names for them, and waits until the screen shows `text`.
    #[track_caller]
    fn press(&self, keys: &str, text: &str) -> String {
        self.ask(&[&["send-keys"], &keys.split_whitespace().collect::<Vec<_>>()[..]].concat());
        self.shows(text)
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen has {text:?}"), || {
            let now = self.screen();
            if now != screen {
                println!("{now}");
            }
            let is_steady = now == screen;
            screen = now;
            is_steady && screen.contains(text)
        });
        screen
    }
}

/// A run `r` with three hunks in `f`, and a new file `g`.
fn three_hunks(host: &TestHost) {
    host.sh("seq 30 > f").ok();
    host.git_init();
    let edit = "sed -i 's/^2$/two/; s/^15$/fifteen/; s/^29$/twenty-nine/' f; echo new > g";
    host.jailed(&["-w", "--name", "r"], edit).ok();
}

fn words_in_f(host: &TestHost) -> String {
    host.sh("grep '[a-z]' f | xargs; ls").ok().stdout
}

#[test]
fn rejected_hunks_stay_pending_and_the_others_land() {
    as_user(|host| {
        three_hunks(host);
        let tmux = Tmux::start(host, "subjail review");
        tmux.shows("4 of 4 hunks taken");
        assert!(tmux.ask(&["capture-pane", "-pe"]).contains("+two"));
        tmux.press("Enter y n y N", "2 of 4 hunks taken");
        tmux.press("a", "Apply 2 of 4 hunks");
        let screen = tmux.press("y", "0 of 2 hunks taken");
        assert!(screen.contains("+fifteen") && !screen.contains("+two"));
        assert_eq!(words_in_f(host), "two twenty-nine\nf\n");

        tmux.press("{ y y a", "Apply 2 of 2 hunks");
        tmux.press("y", "r    -     applied");
        assert_eq!(words_in_f(host), "two fifteen twenty-nine\nf\ng\n");
        tmux.press("u y", "took back");
        assert_eq!(words_in_f(host), "two twenty-nine\nf\n");
        tmux.press("q q", "status 0 icanon");
    });
}

#[test]
fn after_an_undo_each_hunk_is_taken_or_rejected_as_before() {
    as_user(|host| {
        three_hunks(host);
        let tmux = Tmux::start(host, "subjail review");
        tmux.shows("4 of 4 hunks taken");
        tmux.press("Enter y n y N a", "Apply 2 of 4 hunks");
        tmux.press("y", "0 of 2 hunks taken");
        tmux.press("u y", "2 of 4 hunks taken");
        assert_eq!(words_in_f(host), "\nf\n");
        tmux.press("a", "Apply 2 of 4 hunks");
        tmux.press("y", "0 of 2 hunks taken");
        assert_eq!(words_in_f(host), "two twenty-nine\nf\n");
        tmux.press("q q", "status 0 icanon");
    });
}

#[test]
fn a_rejected_file_stays_rejected_when_its_jail_goes_back_to_an_earlier_edit() {
    as_user(|host| {
        host.sh("seq 30 > f").ok();
        host.git_init();
        host.sh("subjail open -w --name j && subjail exec j -- sed -i s/^2$/BAD/ f").ok();
        let tmux = Tmux::start(host, "subjail review");
        tmux.shows("+BAD");
        host.sh("subjail exec j -- sed -i s/^3$/MORE/ f").ok();
        tmux.shows("+MORE");
        tmux.press("Enter N", "0 of 1 hunk taken");
        host.sh("subjail exec j -- sed -i s/MORE/3/ f").ok();
        wait_until("the edit is gone", || !tmux.screen().contains("+MORE"));
        assert!(tmux.shows("+BAD").contains("0 of 1 hunk taken"));
        host.subjail(["stop", "j"]).ok();
    });
}

#[test]
fn a_branch_is_made_and_what_holds_it_back_is_asked_about() {
    as_user(|host| {
        host.git_init();
        host.write(".subjail.toml", "verify = 'echo the reason; false'");
        host.jailed(&["-w", "--name", "r"], "echo x > .envrc").ok();
        let tmux = Tmux::start(host, "subjail review r");
        tmux.shows("added .envrc");
        tmux.press("b - 1 Enter", "sensitive: .envrc");
        host.sh("git branch --list r-1").ok().stdout_is("");
        assert!(tmux.press("y", "the reason").contains("failed"));
        tmux.press("y", "made the branch `r-1`");
        host.sh("git show r-1:.envrc; test ! -e .envrc").ok().stdout_is("x\n");
    });
}

#[test]
fn runs_appear_as_a_tree_and_can_be_watched_stopped_and_discarded() {
    as_user(|host| {
        let tmux = Tmux::start(host, "subjail review");
        tmux.shows("no runs in this project yet");
        let script = "subjail run -w --name inner -- touch f; echo at work; sleep 600";
        host.jailed(&["-w", "--name", "outer", "--detach"], script).ok();
        tmux.shows("└─ inner");
        tmux.press("g Tab Tab", "   at work");
        tmux.press("x y", "cancelled");
        tmux.press("Down Tab", "added f");
        tmux.press("d n", "enter read");
        tmux.press("d y", "run 1 of 1");
        host.subjail(["show", "inner"]).exits(125);
    });
}

#[test]
fn an_agent_is_steered_and_its_answer_becomes_the_commit_message() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.git_init();
        let task = ["-w", "--detach", "--name", "fix", "--agent", "worker", "--verify", "ls f"];
        host.subjail(["codex", "run"])
            .args(task)
            .args(["-t", "RUN: touch f\nHOLD: a\nRUN: true"])
            .ok();
        let tmux = Tmux::start(&host, "subjail review");
        wait_until("the agent is at work", || model.held("a") == 1);
        tmux.shows("fix  worker  running");
        let rest = "It is empty, because the task did not say what it should hold.";
        tmux.ask(&["send-keys", "s", &format!("SAY: Add the file f. {rest}"), "Enter"]);
        tmux.shows("the running turn has the message");
        model.release("a");
        let row = tmux.shows("pending").lines().nth(1).unwrap().to_owned();
        let tokens = host.report("fix")["task"]["tokens"].to_string();
        assert_eq!(
            row.split_whitespace().skip(3).take(3).collect::<Vec<_>>(),
            [&tokens, "passed", "1"]
        );
        tmux.press("Tab", "   Add the file f. It is");
        tmux.press("b Enter", "made the branch `fix`");
        host.sh("git log -1 --format=%B fix")
            .ok()
            .stdout_is(&format!("Add the file f\n\n{rest}\n\n"));
    });
}

#[test]
fn a_childs_text_neither_drives_the_screen_nor_hides_beyond_its_edge() {
    as_user(|host| {
        let script = r"text=$(printf '\033]2;owned\007\033[2J\342\200\256'); echo $text
            printf '%s\n%200s\n' $text far-right > f$text; yes ❤️ | head -70 | tr -d '\n' >> f$text; echo end >> f$text";
        host.sh("subjail wait $(subjail run -w --detach -- sh -c \"$(cat)\")").stdin(script).ok();
        let tmux = Tmux::start(host, "subjail review");
        let screen = tmux.shows("far-right");
        assert!(
            screen.contains(r"+\u{1b}]2;owned\u{7}\u{1b}[2J\u{202e}") && screen.contains("end")
        );
        tmux.press("Tab", r"added    f\u{1b}]2;owned");
        tmux.press("Tab", r"   \u{1b}]2;owned");
        assert!(!tmux.ask(&["display", "-p", "#{pane_title}"]).contains("owned"));

        // Pasted text is no command, and no size is too small.
        tmux.ask(&["set-buffer", "dy", ";", "paste-buffer", "-p"]);
        for size in ["1", "3", "7"] {
            tmux.ask(&[
                "resize-window",
                "-x",
                size,
                "-y",
                size,
                ";",
                "send-keys",
                "?",
                "Tab",
                "b",
                "C-c",
            ]);
        }
        tmux.ask(&["resize-window", "-x", "120", "-y", "30"]);
        tmux.shows(&"─".repeat(50));
        tmux.press("q", "status 0");
        assert_eq!(host.subjail(["show", "--json"]).ok().json()["state"], "pending");
    });
}

#[test]
fn a_diff_of_100_000_lines_scrolls() {
    as_user(|host| {
        host.jailed(&["-w"], "seq 100000 > f").ok();
        let tmux = Tmux::start(host, "subjail review");
        tmux.shows("+1\n");
        tmux.press("Enter End", "+100000\n");
        tmux.press("PageUp Up", "+99961\n");
    });
}

#[test]
fn the_picker_applies_only_what_is_taken() {
    as_user(|host| {
        three_hunks(host);
        host.subjail(["apply", "-p"]).exits(125).stderr_has("needs a terminal");
        let on_branch = "subjail apply -p --branch b --verify '! grep two f'";
        let tmux = Tmux::start(
            host,
            &format!(
                "subjail apply -p; echo first $?; read _; {on_branch}; read _; subjail apply -p r"
            ),
        );
        tmux.shows("0 of 4 hunks taken");
        tmux.press("y q", "first 1");
        tmux.press("Enter", "0 of 4 hunks taken");
        tmux.press("n y n n", "Apply 1 of 4 hunks?");
        tmux.press("y", "made the branch");
        host.sh("git show b:f | grep '[a-z]'; git status -s").ok().stdout_is("fifteen\n");

        tmux.press("Enter", "0 of 3 hunks taken");
        tmux.press("] y a y", "status 0 icanon");
        assert_eq!(words_in_f(host), "twenty-nine\nf\n");
        host.subjail(["diff"]).ok().stdout_has("+two").stdout_has("+new").lacks("+twenty-nine");
    });
}
