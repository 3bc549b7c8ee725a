//! One jail for each row of a table.

use std::collections::HashMap;

use subjail_tests::{Cmd, Signal, TestHost, as_user, wait_until};

fn batch(host: &TestHost, args: &[&str]) -> Cmd {
    host.subjail(["batch", "in.csv", "--out", "/tmp/out.csv"]).args(args)
}

/// One column of the output.
fn column(name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path("/tmp/out.csv").unwrap();
    reader
        .deserialize()
        .map(|row: Result<HashMap<String, String>, _>| row.unwrap()[name].clone())
        .collect()
}

fn printed() -> Vec<String> {
    column("result_json").iter().map(|cell| serde_json::from_str(cell).unwrap()).collect()
}

#[test]
fn the_output_keeps_the_inputs_columns_and_order() {
    as_user(|host| {
        host.write("in.csv", "id,pause,code,status\na,0.3,0,new\nb,0,3,new\nc,0,0,old\n");
        let script = r#"sleep {pause}; echo '{"id": "{id}"}'; echo oops >&2; exit {code}"#;
        batch(host, &["--", "sh", "-c", script]).exits(1).stderr_has("2 completed, 1 failed");
        let header =
            "id,pause,code,input_status,status,result_json,last_error,run_id,tokens,duration_ms,";
        assert!(host.read("/tmp/out.csv").starts_with(header));
        assert_eq!(column("id"), ["a", "b", "c"]);
        assert_eq!(column("status"), ["completed", "failed", "completed"]);
        assert_eq!(column("result_json")[2], r#"{"id": "c"}"#);
        assert_eq!(column("last_error"), ["", "the command exited with status 3: oops", ""]);
        assert_eq!(host.report(&column("run_id")[1])["exit_code"], 3);
    });
}

#[test]
fn a_value_is_one_argument_and_never_code() {
    as_user(|host| {
        let values = [
            "two  words *",
            "$(echo ran) `echo ran`",
            "'; echo ran; '",
            "\"; echo ran; \"",
            "a\nb {v}",
        ];
        let mut writer = csv::Writer::from_path("in.csv").unwrap();
        ["v"].iter().chain(&values).for_each(|value| writer.write_record([value]).unwrap());
        drop(writer);
        let commands: [&[&str]; 9] = [
            &["sh", "-c", "cat <<-END\n\t<{v}>\n\tEND"],
            &["sh", "-c", ": <<'A' <<B\nit's\nA\n\"\nB\nprintf '<%s>' {v}"],
            &["bash", "-c", ": $((1 << 2)) <<<x\ncat <<END\n$(printf '<%s>' {v})\nEND"],
            &["printf", "<%s>", "{v}"],
            &["sh", "-c", "printf '<%s>' {v}"],
            &["sh", "-c", "printf %s '<{v}>'"],
            &["env", "bash", "-eo", "pipefail", "-c", r#"printf %s "<{v}$1""#, "name", ">"],
            &[
                "sh",
                "-c",
                r#"# it's a comment
                printf %s "$(printf '<%s>' {v})""#,
            ],
            &["sh", "-c", r#"v=$1; printf '<%s>' "${v}""#, "sh", "{v}"],
        ];
        for command in commands {
            batch(host, &["--"]).args(command).ok();
            assert_eq!(printed(), values.map(|value| format!("<{value}>")), "{command:?}");
        }
        batch(host, &["--", "python3", "-c", "print('{v}')"])
            .exits(125)
            .stderr_has("could become code");
        batch(host, &["--", "sh", "-c", "cat <<\"END\"\n{v}\nEND"])
            .exits(125)
            .stderr_has("take the quotes off the delimiter");
    });
}

#[test]
fn arithmetic_takes_whole_numbers_only() {
    as_user(|host| {
        host.write("in.csv", "n\n4\n-3\nword\n1+1\n");
        for shell in ["sh", "bash"] {
            batch(host, &["--", shell, "-c", "echo $(( ({n} + 1) * 2 )) {n}"]).exits(1);
            assert_eq!(column("result_json"), [r#""10 4""#, r#""-4 -3""#, "", ""]);
            assert!(column("last_error")[2].ends_with(r#"a whole number, not "word""#));
        }
    });
}

#[test]
fn a_cell_that_bash_takes_for_a_number_is_never_code() {
    as_user(|host| {
        host.write("in.csv", "n\n4\na[$(echo ran >&2)]\n");
        host.command("bash", ["-c", "n='a[$(echo ran >&2)]'; [[ $n -lt 1 ]]"])
            .ok()
            .stderr_is("ran\n");
        for script in ["[[ {n} -gt 1 ]]", "[[ $(echo 1) -eq 1 && 1 -lt \"{n}\" ]]"] {
            batch(host, &["--", "bash", "-c", script]).exits(1);
            assert_eq!(column("status"), ["completed", "failed"]);
            assert!(column("last_error")[1].contains("needs a whole number"));
        }
        let roundabout =
            ["b=(x); echo ${b[{n}]}", "let m={n}", "m={n}; ((m))", "m={n}; [[ $m -gt 1 ]]"];
        for script in roundabout {
            batch(host, &["--", "bash", "-c", script]).exits(1);
            assert_eq!(column("status"), ["completed", "failed"], "{script}");
            assert!(column("last_error")[1].contains("could run the command"), "{script}");
        }
        let as_text = "[[ $(echo -ne {n}) == {n} && $(wc -c <<< {n}) -gt 1 ]] && echo -ne {n}";
        batch(host, &["--", "bash", "-c", as_text]).ok();
    });
}

#[test]
fn a_program_that_cannot_start_is_a_refusal() {
    as_user(|host| {
        host.write("in.csv", "id\n1\n");
        batch(host, &["--", "no-such-program", "{id}"]).exits(125).stderr_has("no-such-program");
        batch(host, &["--", "awk", "BEGIN {{print}}"]).ok();
    });
}

#[test]
fn formulas_are_written_as_text() {
    as_user(|host| {
        host.write("in.csv", "=v\n=1+1\n@SUM(A1)\n-2+3\n +A1\n-5\nplain\n");
        batch(host, &["--", "true"]).ok();
        assert_eq!(column("'=v"), ["'=1+1", "'@SUM(A1)", "'-2+3", "' +A1", "-5", "plain"]);
        batch(host, &["--", "true"]).ok().stderr_has("6 of 6 rows are already");
    });
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
    as_user(|host| {
        let utf16 = "\u{feff}id\tfull name\r\n1\tZoë, Jr\r\n2\tBo\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes);
        let saved: [Vec<u8>; 7] = [
            "id; full name\n1; Zoë, Jr\n2; \"Bo\"\n".into(),
            "\u{feff}id,full name\r\n1,\"Zoë, Jr\"\r\n2,Bo".into(),
            "sep=;\nid;full name\n1;Zoë, Jr\n2;Bo\n".into(),
            "People,\n\nID, Full_Name \n,\n1,\"Zoë, Jr\"\n\n2,Bo\n,\n".into(),
            "id,full name,,\r1,\"Zoë, Jr\",,\r2,Bo\r".into(),
            "id|full name\n1|Zoë, Jr\n2|Bo|\n".into(),
            utf16.collect(),
        ];
        for content in saved {
            host.write("in.csv", &content);
            batch(host, &["--id-column", "id", "--", "echo", "#{id} {full name}"]).ok();
            assert_eq!(printed(), ["#1 Zoë, Jr", "#2 Bo"], "{}", String::from_utf8_lossy(&content));
        }
    });
}

#[test]
fn a_mistake_is_reported_with_its_line_before_anything_starts() {
    as_user(|host| {
        let mistakes: [(&[u8], &str); 9] = [
            (b"id,other\n1,a\n", "line 1: there is no column `v`"),
            (b"id,v\r\n1,a\r\n\r\n1,b\r\n", "line 4: duplicate id `1`, first on line 2"),
            (b"id,v,w\n1,\"a\nb\",c\n2\n", "line 4: the row has 1 cells"),
            (b"id,v\n1,a,b\n", "line 2: the row has 3 cells"),
            (b"id,v\n1,a\n2,\"b\n3,c\n", "line 3: a quote is never closed"),
            (b"id,v\n1,caf\xe9\n", "line 2: the text is not UTF-8"),
            (b"id,v,v\n1,a,b\n", "two columns are called `v`"),
            (b"id,v\n", "no rows"),
            (b"", "is empty"),
        ];
        for (content, cause) in mistakes {
            host.write("in.csv", content);
            batch(host, &["--id-column", "id", "--", "echo", "{v}"])
                .exits(125)
                .stderr_has(cause)
                .stderr_has("hint: ");
        }
        assert!(!host.exists("/tmp/out.csv"));
        assert_eq!(host.subjail(["list", "--json"]).ok().json(), serde_json::json!([]));

        host.write("in.csv", "v\n1\n");
        host.write("/tmp/out.csv", "my notes\n");
        batch(host, &["--", "true"]).exits(125).stderr_has("not the output of a batch");
        assert_eq!(host.read("/tmp/out.csv"), "my notes\n");
    });
}

#[test]
fn the_same_command_goes_on_after_a_kill_and_repeats_no_finished_row() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("in.csv", "id,hold\n1,a\n2,b\n3,b\n");
        model.release("b");
        let command = || batch(&host, &["--instruction", "HOLD: {hold}\nSAY: row {id}"]);
        let killed = command().spawn();
        let saved =
            || host.exists("/tmp/out.csv") && host.read("/tmp/out.csv").lines().count() == 3;
        wait_until("two rows are saved", || saved() && model.held("a") == 1);
        command().exits(125).stderr_has("another batch is writing");
        killed.signal(Signal::SIGKILL);
        killed.wait();
        host.sh("printf '1,a,completed,\"\"\"cut sho' >> /tmp/out.csv").ok();

        model.release("a");
        command().ok().stderr_has("2 of 3 rows are already");
        assert_eq!(printed(), ["row 1", "row 2", "row 3"]);
        assert_eq!(column("tokens"), ["110"; 3]);
        assert_eq!(model.requests().len(), 4);
    });
}

#[test]
fn the_results_of_another_command_are_kept_and_not_reused() {
    as_user(|host| {
        host.write("in.csv", "v\nx\nx\n");
        batch(host, &["--", "echo", "old {v}"]).ok();
        batch(host, &["--", "echo", "new {v}"]).ok().stderr_has("/tmp/out.csv.1");
        assert_eq!(printed(), ["new x", "new x"]);
        assert!(host.read("/tmp/out.csv.1").contains("old x"));
    });
}

#[test]
fn failed_rows_are_tried_again_only_when_asked() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("in.csv", "answer\n{}\nprose\n");
        host.write("s.json", r#"{"type": "object"}"#);
        let command =
            || batch(&host, &["--output-schema", "s.json", "--instruction", "SAY: {answer}"]);
        command().args(["--retries", "2"]).exits(1);
        assert_eq!(
            (column("status"), model.requests().len()),
            (vec!["completed".into(), "failed".into()], 4)
        );
        assert_eq!(column("tokens"), ["110", "330"]);
        command().exits(1);
        assert_eq!(model.requests().len(), 4);
        command().arg("--retry-failed").exits(1);
        assert_eq!(model.requests().len(), 5);
    });
}

#[test]
fn a_spent_quota_or_ctrl_c_leaves_the_other_rows_for_later() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write(
            "in.csv",
            "step,pause\nSAY: one,0\nFAIL: insufficient_quota,600\nSAY: three,600\n",
        );
        batch(&host, &["-p", "1", "--instruction", "{step}"])
            .exits(1)
            .stderr_has("2 rows are left");
        assert_eq!(printed(), ["one"]);

        let mut terminal = batch(&host, &["--", "sleep", "{pause}"]).terminal();
        terminal.expect("1/3");
        terminal.send("\x03");
        terminal.expect("2 rows are left");
        terminal.wait().exits(1);
        assert_eq!(column("pause"), ["0"]);
    });
}

#[test]
fn each_row_has_a_jail_and_its_changes_wait_for_review() {
    as_user(|host| {
        host.write("in.csv", "file\na\nb\n");
        batch(host, &["-w", "--", "touch", "{file}"]).ok().stderr_has("2 rows left changes");
        assert!(!host.exists("a"));
        host.subjail(["apply"]).args(column("run_id")).ok();
        assert!(host.exists("a") && host.exists("b"));
        batch(host, &["--", "touch", "{file}2"]).exits(1);
        batch(host, &["--", "no-such-program", "{file}"]).exits(125);
        assert!(column("status").is_empty());
    });
}

#[test]
fn an_input_far_over_the_limit_is_refused_unread() {
    as_user(|host| {
        host.write("in.csv", "name\na\n");
        host.sh("truncate -s 100G in.csv").ok();
        let capped = batch(host, &["--", "echo", "{name}"]).under(&["prlimit", "--data=536870912"]);
        capped.exits(125).stderr_has("1 GiB");
    });
}

#[test]
fn a_later_row_has_its_own_program_and_not_a_secret_that_came_meanwhile() {
    as_user(|host| {
        let slow = host
            .write_script("~/one/slow", "until test -e \"$((i += 1)).go\"; do sleep 0.05; done");
        let [quick, other] = ["~/two/quick", "~/three/other"]
            .map(|program| host.write_script(program, "cat .env || echo hidden"));
        let rows = [slow, quick, other].map(|program| program.display().to_string()).join("\n");
        host.write("../rows.csv", format!("program\n{rows}\n"));
        let batch = host.subjail(["batch", "../rows.csv", "--out", "../out.csv", "-p", "1"]);
        let batch = batch.args(["--", "{program}"]).spawn();
        wait_until("the first row runs", || {
            host.processes().iter().any(|process| process.command.contains("one/slow"))
        });
        host.write(".env", "made-up-secret");
        host.sh("~/two/quick").ok().stdout_is("made-up-secret");
        // An overlay remembers a name that was missing, so the row tries a new one each time.
        (1..2000).for_each(|attempt| drop(host.write(format!("{attempt}.go"), "")));
        batch.wait().exits(0);
        let output = host.read("../out.csv");
        let counts = ["made-up-secret", "hidden"].map(|text| output.matches(text).count());
        assert_eq!(counts, [0, 2], "{output}");
    });
}
