//! The transcripts in the manual are what a terminal really shows.

use regex::{Captures, Regex};
use subjail_tests::{TestHost, steady, text_as_user};

/// What the scripted model does for each task in the manual. A real one needs only the task.
const SCRIPTS: &[(&str, &str)] = &[
    ("Fix add", "RUN: sed -i 's/ - / + /' src/add.sh\nSAY: add subtracted. It adds now."),
    ("Fix double", "RUN: sed -i 's/3/2/' src/double.sh\nSAY: double tripled. It doubles now."),
    ("Fix greet", "RUN: sed -i 's/Helo/Hello/' src/greet.sh\nSAY: greet is spelt right now."),
    ("Review test.sh", "RUN: cat test.sh\nSAY: It stops at the first failure."),
];

const BLOCK: &str = r"(?s)```console\n(.*?)```";

/// Runs the commands of the page's `console` blocks in one shell, in the examples' project.
fn replay(host: &TestHost, page: &str) -> String {
    let command = Regex::new(r"(?m)^\$ (?:.*\\\n)*.*").unwrap();
    let mut session = String::from("source \"$0\"; set +e\n");
    for block in Regex::new(BLOCK).unwrap().captures_iter(page) {
        session += "echo '```console'\n";
        for shown in command.find_iter(&block[1]).map(|found| found.as_str()) {
            let typed = SCRIPTS.iter().fold(shown[2..].to_owned(), |typed, (task, script)| {
                typed.replace(&format!("\"{task}\""), &format!("\"{task}\n{script}\""))
            });
            session += &format!("cat <<'END'\n{shown}\nEND\n{typed}\n");
        }
        session += "echo '```'\n";
    }
    host.git_init();
    let shell = host.with_codex_installed().command("bash", ["-c", &session]);
    let shell = shell.arg(host.checkout().join("examples/demo-setup.sh"));
    let screen =
        shell.env("TERM", "dumb").env("NO_COLOR", "1").env("PAGER", "cat").terminal().wait();
    let demo = Regex::new(r"/var/tmp/subjail-demo\.\w+").unwrap();
    steady(&demo.replace_all(&screen.stdout, "~").replace('\r', ""))
}

fn check(name: &str, page: &str) {
    let transcript = text_as_user(|host| replay(host, page));
    insta::assert_snapshot!(name, transcript);
    let block = Regex::new(BLOCK).unwrap();
    let printed = block.captures_iter(page).map(|found: Captures| format!("{}\n", &found[0]));
    assert_eq!(printed.collect::<String>(), transcript, "copy the snapshot's blocks to the page");
}

#[test]
fn the_readme() {
    check("readme", include_str!("../../../README.md"));
}

#[test]
fn the_guide() {
    check("guide", include_str!("../../../docs/guide.md"));
}
