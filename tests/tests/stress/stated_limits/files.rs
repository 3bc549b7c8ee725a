//! Changed files, hidden paths, tables and images.

use std::fs::File;
use std::io::Write;

use subjail_tests::mcp::text;
use subjail_tests::{TestHost, as_user, as_user_with};

use super::{MIB, capped, python};

fn sparse_file(host: &TestHost, name: &str, start: &[u8], size: usize) {
    let file = File::options().write(true).open(host.write(name, start)).unwrap();
    file.set_len(size as u64).unwrap();
}

#[test]
fn a_changed_path_has_16384_bytes() {
    as_user(|host| {
        let script = "import os
for depth in range(1, 1001):
    os.mkdir('d' * 199); os.chdir('d' * 199)
    if depth in (81, 82, 1000): open(f'at-{depth}', 'w').write('x')";
        let (output, report) = python(host, &["-w"], script).run_with_report();
        output.exits(0);
        assert!(report["left_out"]["too_long"].as_u64() > Some(0), "{}", report["left_out"]);
        capped(host.subjail(["diff"])).ok().stdout_has("/at-81").lacks("/at-82").lacks("/at-1000");
        capped(host.subjail(["discard", text(&report["id"])])).ok();
    });
}

#[test]
fn a_file_is_text_up_to_8_mib() {
    as_user(|host| {
        for (size, shown) in [("8M", "\n+a line"), ("64M", "GIT binary patch")] {
            let script = format!("yes 'a line {}' | head -c {size} > f", "x".repeat(1000));
            capped(host.jailed(&["-w", "--name", size], script)).ok();
            capped(host.subjail(["diff", size])).ok().stdout_has(shown);
        }
    });
}

#[test]
fn hide_patterns_match_100_000_paths() {
    as_user_with(
        |setup| setup.mount_tmpfs(setup.mkdir("~/many"), "nr_inodes=400k,uid=4242,gid=4242"),
        |host| {
            let host = host.with_workspace("~/many");
            let add = |numbers: std::ops::Range<u32>| {
                numbers.for_each(|n| drop(host.write(format!("{}/{n}.pem", n / 1000), "")));
            };
            let launch = || capped(host.jailed(&["--hide", "*.pem"], "find . -name '*.pem'"));
            add(0..100_000);
            launch().ok().stdout_is("");
            add(100_000..300_000);
            launch().exits(125).stderr_has("more than 100000 paths");
        },
    );
}

#[test]
fn a_batch_row_prints_1_mib() {
    as_user(|host| {
        host.write("rows.csv", "size\n1M\n500M\n");
        let command = ["sh", "-c", "yes | head -c {size}"];
        capped(host.subjail(["batch", "rows.csv", "-o", "out.csv", "--"]).args(command)).exits(1);
        let mut results = csv::Reader::from_path(host.path("out.csv")).unwrap();
        let rows: Vec<_> = results.records().map(Result::unwrap).collect();
        assert_eq!([&rows[0][1], &rows[1][1]], ["completed", "failed"]);
        assert!(rows[0][2].len() > MIB && rows[1][3].contains("1 MiB"), "{}", &rows[1][3]);
    });
}

#[test]
fn an_image_has_50_mib() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let show = |size| {
            sparse_file(&host, "a.png", b"\x89PNG\r\n\x1a\n", size);
            host.subjail(["codex", "run", "--memory", "2G", "-i", "a.png", "-t", "SAY: seen"])
        };
        show(50 * MIB).ok().stdout_has("seen");
        capped(show(100_000 * MIB)).exits(125).stderr_has("50 MiB");
    });
}

#[test]
fn a_batch_input_has_1_gib() {
    as_user(|host| {
        let mut table = File::create(host.path("~/rows.csv")).unwrap();
        table.write_all(b"n,filler\n").unwrap();
        let filler = "x".repeat(MIB - "0000,\n".len());
        (0..1024).for_each(|n| {
            writeln!(table, "{n:04},{}", &filler[9 * usize::from(n == 0)..]).unwrap()
        });
        assert_eq!(table.metadata().unwrap().len(), 1 << 30);
        let batch = || {
            let last_row = ["-o", "out.csv", "--shard", "1024/1024", "--", "echo", "row {n}"];
            // The private copy goes to disk, and not to the test's tmpfs.
            capped(host.subjail(["batch", "../rows.csv"]).args(last_row)).env("TMPDIR", "/var/tmp")
        };
        batch().ok();
        assert!(host.read("out.csv").contains("row 1023"));
        for size in [(1 << 30) + 1, 100 << 30] {
            table.set_len(size).unwrap();
            batch().exits(125).stderr_has("larger than 1 GiB");
        }
    });
}

#[test]
fn a_batch_row_has_16_mib_and_100_000_cells() {
    as_user(|host| {
        let batch =
            || capped(host.subjail(["batch", "rows.csv", "-o", "out.csv", "--", "echo", "{n}"]));
        let with_row = |rest: String| drop(host.write("rows.csv", format!("n,filler\n1,{rest}\n")));
        with_row("x".repeat(16 * MIB - 2));
        batch().ok();
        with_row("x".repeat(16 * MIB - 1));
        batch().exits(125).stderr_has("line 2: the row is longer than 16 MiB");
        sparse_file(host, "rows.csv", b"n,filler\n1,a\n2,\"never closed\n3,c\n", 600 * MIB);
        batch().env("TMPDIR", "/var/tmp").exits(125).stderr_has("line 3: the row is longer than");

        with_row(",".repeat(100_000 - 2));
        batch().ok();
        with_row(",".repeat(16_000_000));
        batch().exits(125).stderr_has("line 2: the row has more than 100000 cells");
    });
}

#[test]
fn a_batch_has_two_million_rows() {
    as_user(|host| {
        let batch = |rows: usize| {
            let numbers: String = (0..rows).map(|number| format!("{number}\n")).collect();
            host.write("rows.csv", format!("n\n{numbers}"));
            let last_row = ["-o", "out.csv", "--shard", "2000000/2000000", "--", "echo", "row {n}"];
            capped(host.subjail(["batch", "rows.csv"]).args(last_row))
        };
        batch(2_000_000).ok();
        assert!(host.read("out.csv").contains("row 1999999"));
        batch(10_000_000).exits(125).stderr_has("line 2000002: the table has more than");
    });
}
