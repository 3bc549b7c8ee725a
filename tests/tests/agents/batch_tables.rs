//! Tables that could be misread: each gives the right cells, or a message with its line.

use subjail_tests::{Cmd, TestHost, as_user};

fn batch(host: &TestHost, table: &str, flags: &[&str]) -> Cmd {
    host.write("in.txt", table);
    let _ = std::fs::remove_file("/tmp/out.csv");
    host.subjail(["batch", "in.txt", "-o", "/tmp/out.csv"]).args(flags).args(["--", "true", "{v}"])
}

fn values() -> Vec<String> {
    let mut results = csv::Reader::from_path("/tmp/out.csv").unwrap();
    results.records().map(|row| row.unwrap()[1].to_owned()).collect()
}

#[test]
fn ordinary_slips_are_read_as_they_were_meant() {
    as_user(|host| {
        for (table, expected) in [
            ("id,v\n1, \"a, b\"\n2,\"c\" \n", ["a, b", "c"]),
            ("id, v\n1, \"a\nb \"\"c\"\"\"\n2, d\n", ["a\nb \"c\"", "d"]),
            ("id,v\n1\n2,b\n", ["", "b"]),
            ("id\tv\n1\t\"Dune\" is long\n2\tscreen 15\"\n", ["\"Dune\" is long", "screen 15\""]),
            ("id\tv\n1\t\"two\nlines\"\n2\tb\n", ["two\nlines", "b"]),
            (
                "id,v\n1,\"one, two\nthree, four\nfive, six\"\n2,b\n",
                ["one, two\nthree, four\nfive, six", "b"],
            ),
            ("id,v\nmax,n/a\nsum,3\n", ["n/a", "3"]),
            ("id,v\na,first\nTotal,a film\n", ["first", "a film"]),
        ] {
            batch(host, table, &[]).ok();
            assert_eq!(values(), expected, "{table}");
        }
    });
}

#[test]
fn an_ambiguous_table_is_refused_with_its_line_unless_run_as_written() {
    as_user(|host| {
        for (table, cause, rows) in [
            (
                "id\tv\na\t\"Tis so\nb\tfine\nc\tscreen 15\"\nd\tz\n",
                "line 2: a quote starts a cell",
                2,
            ),
            ("id,v\nz,z\na,\"Tis so\nb,fine\nc,screen 15\"\n", "line 3: a quote starts a cell", 2),
            ("id\tv\tw\na\t\"Tis so\t15\"\n", "line 2: a quote starts a cell", 1),
            ("id,v\na,1\nb,2\nTotal,3\n", "line 4: `Total 3` looks like a total", 3),
            ("id,v\na,1\nb,2\nSubtotal:,3\nc,4\n", "line 4: `Subtotal: 3` looks like a total", 4),
            ("id,v\na,1.5\nb,2\n,3.5\n", "line 4: `3.5` looks like a total", 3),
            ("id,v\n,kg\na,1\nb,2\n", "line 2: `kg` looks like a row of units", 3),
            (
                "id,v\na,1\n\nExported on Monday\n",
                "line 4: `Exported on Monday` looks like a note",
                2,
            ),
        ] {
            batch(host, table, &[]).exits(125).stderr_has(cause).stderr_has("--as-written");
            assert!(!host.exists("/tmp/out.csv"));
            batch(host, table, &["--as-written"]).ok();
            assert_eq!(values().len(), rows, "{table}");
        }
        batch(host, "```csv\nid,v,w\na,b,c\n```\n", &[])
            .exits(125)
            .stderr_has("line 4: the table is inside");
        let two_openers = "id\tv\na\t\"Tis so\nb\t\"Twas so\n";
        batch(host, two_openers, &["--as-written"]).exits(125).stderr_has("line 2: a quote opens");
    });
}
