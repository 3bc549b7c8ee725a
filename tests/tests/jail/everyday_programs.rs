//! Databases, servers, browsers and pipes work in a jail with no flags.

use subjail_tests::as_user;

#[test]
fn sqlite_in_wal_mode_with_two_connections() {
    as_user(|host| {
        let count = ["data.db", "select count(*) from t"];
        host.command("sqlite3", ["data.db", "pragma journal_mode = wal; create table t(a)"]).ok();
        let session = "insert into t values (1);\n.shell sqlite3 data.db 'insert into t values (2)'\n\
                       select count(*) from t;\n";
        host.jailed(&["-w"], "sqlite3 data.db").stdin(session).ok().stdout_is("2\n");
        host.command("sqlite3", count).ok().stdout_is("0\n");
        host.subjail(["apply"]).ok();
        host.command("sqlite3", count).ok().stdout_is("2\n");
    });
}

#[test]
fn servers_on_the_jails_own_loopback() {
    as_user(|host| {
        host.write(
            "serve.py",
            "import socket
for family, name in [(socket.AF_INET, 'localhost'), (socket.AF_INET6, '::1'), (socket.AF_INET, socket.gethostname())]:
    server = socket.create_server((name, 0), family=family)
    port = server.getsockname()[1]
    *_, address = socket.getaddrinfo(name, port, family)[0]
    socket.create_connection(address[:2]).send(b'tcp')
    print(server.accept()[0].recv(9).decode())
for path in ['/tmp/socket', '\\0abstract']:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(path), server.listen(), client.connect(path), client.send(b'unix')
    print(server.accept()[0].recv(9).decode())
",
        );
        for mode in ["read-only", "workspace-write"] {
            host.jailed(&["-s", mode], "python3 serve.py")
                .ok()
                .stdout_is("tcp\ntcp\ntcp\nunix\nunix\n");
        }
    });
}

#[test]
fn headless_chromium_with_its_own_sandbox() {
    let unrestricted =
        |setup: &subjail_tests::Setup| setup.show_user_namespaces_as_restricted(false);
    subjail_tests::as_user_with(unrestricted, |host| {
        host.write("page.html", "<body><script>document.body.append(6 * 7)</script>");
        let browse = "chromium --headless --disable-gpu --disable-background-networking --dump-dom page.html";
        host.jailed(&[], browse).ok().stdout_has("42</body>");
    });
}

#[test]
fn pipes_carry_bytes_unchanged() {
    as_user(|host| {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
        let output = host.subjail(["run", "--", "cat"]).stdin(bytes.clone()).ok();
        assert!(output.stdout_bytes == bytes, "stdout differs from stdin");
        output.stderr_is("");
        host.jailed(&[], r"printf 'a\r\n'; printf '\033b' >&2")
            .ok()
            .stdout_is("a\r\n")
            .stderr_is("\x1bb");
    });
}

#[test]
fn redirections_behave_as_without_a_jail() {
    as_user(|host| {
        host.write("~/lines", "1\n2\n3\n");
        for script in [
            "RUN yes | head -n 1",
            "RUN sh -c 'echo a; echo b >&2; echo c' 2>&1",
            "RUN sh -c 'echo a > /dev/stdout; echo b > /dev/stderr; cat /dev/stdin' < ~/lines",
            "echo a > ~/log; RUN echo b >> ~/log; RUN sh -c 'echo c; echo d >&2' >> ~/log 2>&1; cat ~/log",
            "while read n; do RUN echo $n; done < ~/lines",
            "cat ~/lines | while read n; do RUN echo $n; done",
            "RUN bash -c 'cat <(echo a)'",
            "RUN true <&- >&-; echo $?",
        ] {
            let plain = host.sh(script.replace("RUN", "")).ok();
            let jailed = host.sh(script.replace("RUN", "subjail run --")).ok();
            jailed.stdout_is(&plain.stdout).stderr_is(&plain.stderr);
        }
    });
}

#[test]
fn the_usual_system_facts_are_there() {
    as_user(|host| {
        let script = "id -un; id -u; umask; nproc; echo ~; getent passwd tester; date +%Z; \
                      head -c 4 /dev/urandom | wc -c; ps -o comm= -p $$; script -qec 'test -t 0' /dev/null";
        host.jailed(&[], script).ok().stdout_is(&host.sh(script).ok().stdout);
    });
}

#[test]
fn a_login_shell_keeps_the_users_path() {
    as_user(|host| {
        host.write_script("~/tools/own-tool", "echo found");
        let host = host.with_path(host.path("~/tools"));
        for shell in ["bash", "sh"] {
            let script = "own-tool; subjail run -- bash -lc own-tool";
            host.subjail(["run", "--", shell, "-lc", script]).ok().stdout_is("found\nfound\n");
        }
    });
}
