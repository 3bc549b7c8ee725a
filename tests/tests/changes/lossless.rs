//! After `apply`, a workspace equals a copy on which the same commands ran directly.

use subjail_tests::{TestHost, as_user};

const SEED_FILES: &str = "
    mkdir -p a/a/b a/b b/c locked && seq 30 > a/c && seq 5 > a/a/b/c && printf 'x\\r\\ny' > b/a
    : > b/c/a && ln -s a/c c && printf '\\0\\1\\2' > a/b/a && chmod 755 a/b/a
    echo kept > locked/a && chmod 444 locked/a && chmod 555 locked";

/// Every path with its type, mode, link target and content. A user namespace reads the unreadable.
fn contents(host: &TestHost) -> String {
    let list = "unshare -r find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
    let listed = host.sh(list).ok();
    listed.stdout_bytes.escape_ascii().to_string().replace("\\n", "\n")
}

/// Runs `script` directly and in a jail, then checks the apply and the undo.
fn check(host: &TestHost, case: &str, seed_files: &str, script: &str) {
    let [direct, staged] = ["direct", "staged"].map(|side| {
        let host = host.with_workspace(host.mkdir(format!("~/{case}/{side}")));
        host.sh(seed_files).ok();
        host
    });
    let before = contents(&staged);
    let script = format!("exec 2>/dev/null\n{script}\ntrue");
    direct.sh(&script).ok();
    staged.jailed(&["-w", "--name", case], &script).ok();
    assert_eq!(contents(&staged), before, "the run changed the host:\n{script}");

    staged.subjail(["apply", "--allow-sensitive", case]).ok();
    assert_eq!(contents(&staged), contents(&direct), "after:\n{script}");
    if contents(&direct) != before {
        staged.subjail(["undo", case]).ok();
        assert_eq!(contents(&staged), before, "after undoing:\n{script}");
    }
}

fn random_script(random: &mut fastrand::Rng, has_modes: bool) -> String {
    let mut path = || {
        let depth = random.usize(1..=3);
        (0..depth).map(|_| ["a", "b", "c"][random.usize(..3)]).collect::<Vec<_>>().join("/")
    };
    let paths: Vec<_> = (0..14).map(|_| (path(), path())).collect();
    let step = |(p, q): (String, String)| match random.usize(..if has_modes { 16 } else { 13 }) {
        0 => format!("seq {} > {p}", random.usize(..40)),
        1 => format!("printf 'more' >> {p}"),
        2 => format!("rm -rf {p}"),
        3 => format!("rm -rf {p}; mkdir -p {p}"),
        4 => format!("rm -rf {p}; echo file > {p}"),
        5 => format!("rm -rf {p}; ln -s {q} {p}"),
        6 | 7 => format!("mv -T {p} {q}"),
        // How far `cp` gets with a copy into its own source depends on inode numbers.
        8 => format!("copy=$(mktemp -d)/copy; cp -RT {p} $copy; cp -RT $copy {q}"),
        9 => format!("mkdir -p {p}; echo new > {p}/a"),
        10 => format!("printf '\\0\\377' > {p}"),
        11 => format!("test -f {p} && chmod +x {p}"),
        12 => format!("test -L {p} || sed -i 3d {p}"),
        13 => format!("chmod {} {p}", ["0", "300", "444", "555", "600", "1777"][random.usize(..6)]),
        14 => format!("chmod u+w locked; mv {p} locked/b; chmod u-w locked"),
        _ => format!("chmod -R u+rwX {p}"),
    };
    paths.into_iter().map(step).collect::<Vec<_>>().join("\n")
}

#[test]
fn random_operations_arrive_whole_and_can_be_undone() {
    as_user(|host| {
        for seed in 0..40 {
            let script = random_script(&mut fastrand::Rng::with_seed(seed), true);
            check(host, &format!("seed-{seed}"), SEED_FILES, &script);
        }
    });
}

#[test]
fn git_applies_the_patch_of_random_operations() {
    as_user(|host| {
        for seed in 100..130 {
            let script = random_script(&mut fastrand::Rng::with_seed(seed), false);
            let host = host.with_workspace(host.mkdir(format!("~/{seed}")));
            host.sh(SEED_FILES).ok();
            let files = "find . ! -type d -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
            let jailed = host.jailed(&["-w"], format!("exec 2>/dev/null\n{script}\n{files}")).ok();
            host.sh("subjail diff | git apply --allow-empty").ok();
            assert_eq!(host.sh(files).ok().stdout, jailed.stdout, "after:\n{script}");
        }
    });
}

#[test]
fn awkward_cases_arrive_whole() {
    as_user(|host| {
        for (case, script) in [
            (
                "names",
                "for n in 'a b' ' -x ' '\"q\\' 'é' \"$(printf 'n\\nl\\033\\377')\"; do echo x > \"$n\"; done",
            ),
            ("same-size-and-time", "cp -p a/c /tmp/c; tr 1 7 < /tmp/c > a/c; touch -r /tmp/c a/c"),
            ("replaced-unreadable", "rm -r a; mkdir a; echo x > a/new; chmod 0 a/new; chmod 300 a"),
            ("locked", "chmod u+w locked locked/a; echo x > locked/a; chmod u-w locked locked/a"),
            ("hard-links", "echo x > one; ln one two; chmod 0 two"),
            ("swap", "mv a t; mv b a; mv t b"),
            ("top-mode", "chmod 700 ."),
            ("large", "seq 200000 > big; mv a/c a/d; truncate -s 3M a/d; echo end >> a/d"),
        ] {
            check(host, case, SEED_FILES, script);
        }
        check(
            host,
            "unreadable-base",
            "mkdir d; echo x > d/f; chmod 0 d/f d",
            "chmod 700 d d/f; echo y >> d/f",
        );
    });
}

#[test]
fn a_sparse_file_stays_sparse() {
    as_user(|host| {
        host.jailed(&["-w", "--apply"], "truncate -s 1G holes; echo end >> holes").ok();
        host.sh("tail -c 4 holes; test $(du -k holes | cut -f1) -lt 1024").ok().stdout_is("end\n");
    });
}

#[test]
fn a_path_longer_than_the_kernel_takes_arrives() {
    as_user(|host| {
        let descend =
            |step| format!("perl -e 'for (1..30) {{ $d = q(d) x 200; {step}; chdir $d or die }}");
        host.jailed(&["-w", "--apply"], descend("mkdir $d") + " open F, q(>f); print F 42'").ok();
        host.sh(descend("") + " open F, q(f); print <F>'").ok().stdout_is("42");
    });
}

#[test]
fn special_files_are_left_out_and_counted() {
    as_user(|host| {
        host.jailed(&["-w", "--apply"], "mkfifo pipe; echo x > f")
            .ok()
            .stderr_has("1 special file");
        host.sh("ls").ok().stdout_is("f\n");
    });
}

#[test]
fn a_file_rewritten_as_it_was_is_no_change() {
    as_user(|host| {
        host.write("d/a", "same\n");
        host.jailed(&["-w"], "rm -r d; mkdir d; echo same > d/a").ok().stderr_is("");
    });
}
