//! Real projects build and pass their tests in a jail: offline, with the user's warm caches.

use serde_json::json;
use subjail_tests::{Background, Signal, TestHost, as_user, wait_until};

/// Serves `/srv/outside` as a package registry on port 8000, while the caches are warmed.
fn serve_registry(host: &TestHost) -> Background {
    let server = host.command("/usr/bin/python3", ["-m", "http.server", "-b", "127.0.0.1", "8000"]);
    let server = server.cwd(host.outside()).spawn();
    wait_until("the registry listens", || std::net::TcpStream::connect("127.0.0.1:8000").is_ok());
    server
}

fn stop(server: Background) {
    server.signal(Signal::SIGKILL);
    server.wait();
}

#[test]
fn rust_with_rustup_and_a_cached_crate() {
    as_user(|host| {
        let host = host.with_rustup();
        let registry = host.with_workspace(host.outside());
        registry
            .write("answer-1.0.0/Cargo.toml", "[package]\nname = 'answer'\nversion = '1.0.0'\n");
        registry.write("answer-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;\n");
        let sum = registry.sh("tar czf answer.crate answer-1.0.0 && sha256sum answer.crate").ok();
        let entry = json!({"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum.stdout[..64]});
        registry.write("an/sw/answer", entry.to_string());
        registry.write("config.json", r#"{"dl": "http://127.0.0.1:8000/{crate}.crate"}"#);
        host.write(
            "~/.cargo/config.toml",
            "[registries.work]\nindex = 'sparse+http://127.0.0.1:8000/'\n",
        );

        host.write(
            "Cargo.toml",
            "[package]\nname = 'app'\nedition = '2024'\n\
             [dependencies]\nanswer = { version = '1', registry = 'work' }\n",
        );
        host.write("build.rs", "fn main() {}\n");
        host.write("src/lib.rs", "#[test] fn knows() { assert_eq!(answer::ANSWER, 42); }\n");
        host.write(".gitignore", "/target\n");
        let server = serve_registry(&host);
        host.sh("cargo fetch").ok();
        stop(server);
        host.git_init();

        let (cold, report) = host.jailed(&["-w"], "cargo fmt && cargo test").run_with_report();
        cold.exits(0).stdout_has("1 passed").lacks("warning");
        assert_eq!(report["changes"].as_array().unwrap().len(), 1, "{report}");
        assert!(!host.exists("target"));

        host.sh("cargo test").ok();
        host.jailed(&["-w"], "cargo test").ok().stdout_has("1 passed").lacks("Compiling");
        let edit = "echo '#[test] fn more() {}' >> src/lib.rs && cargo test";
        host.jailed(&["-w"], edit).ok().stdout_has("2 passed").lacks("warning");
    });
}

#[test]
fn node_with_nvm_and_a_cached_package() {
    as_user(|host| {
        let host = host.with_nvm();
        let registry = host.with_workspace(host.outside());
        registry.write("package/package.json", r#"{"name": "answer", "version": "1.0.0"}"#);
        registry.write("package/index.js", "module.exports = 42;\n");
        registry.sh("tar czf answer.tgz package").ok();

        host.write("package.json", r#"{"name": "app", "scripts": {"test": "node --test"}}"#);
        host.write(
            "app.test.js",
            "const assert = require('assert'), { once } = require('events'), test = require('node:test');
             test('package', () => assert.equal(require('answer'), 42));
             test('toolchain', () => assert.match(process.execPath, /[.]nvm/));
             test('worker', () => once(new (require('worker_threads').Worker)('1', { eval: true }), 'exit'));
             test('server', async () => {
               const server = require('http').createServer((_, reply) => reply.end('hi')).listen(0).unref();
               const reply = await fetch(`http://localhost:${server.address().port}`);
               assert.equal(await reply.text(), 'hi');
               server.closeAllConnections();
             });",
        );
        host.write("~/.npmrc", "audit=false\nupdate-notifier=false\nallow-remote=all\n");
        let server = serve_registry(&host);
        host.sh("npm install http://127.0.0.1:8000/answer.tgz").ok();
        stop(server);

        host.jailed(&[], "npm test").ok().stdout_has("pass 4");
        host.jailed(&["-w"], "npm ci && npm test").ok().stdout_has("pass 4");
        host.jailed(&["-w"], "npm uninstall answer && test ! -e node_modules/answer").ok();
    });
}

const PYTHON_TESTS: &str = "
import asyncio, concurrent.futures, multiprocessing, multiprocessing.shared_memory, tempfile, unittest

class Everyday(unittest.TestCase):
    def test_pools(self):
        for method in multiprocessing.get_all_start_methods():
            context = multiprocessing.get_context(method)
            with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
                self.assertEqual(list(pool.map(abs, [-1, -2])), [1, 2])

    def test_shared_memory(self):
        multiprocessing.shared_memory.SharedMemory(create=True, size=4096).unlink()

    def test_asyncio(self):
        async def main():
            child = await asyncio.create_subprocess_exec('true')
            return await child.wait(), await asyncio.to_thread(abs, -1)
        self.assertEqual(asyncio.run(main()), (0, 1))

    def test_temporary_file(self):
        with tempfile.TemporaryFile() as file:
            self.assertEqual(file.write(b'a'), 1)
";

#[test]
fn python_with_pyenv_pools_and_asyncio() {
    as_user(|host| {
        let host = host.with_pyenv();
        host.write("test_everyday.py", PYTHON_TESTS);
        host.jailed(&[], "python3 -c 'import sys; print(sys.executable)'")
            .ok()
            .stdout_has(".pyenv");
        host.jailed(&[], "python3 -m unittest").ok().stderr_has("Ran 4 tests");
        host.jailed(&["-w"], "python3 -m venv .venv && .venv/bin/pip --version").ok();
    });
}

#[test]
fn python_with_an_active_environment_outside_the_workspace() {
    as_user(|host| {
        host.sh("python3 -m venv --without-pip ~/envs/app").ok();
        host.sh("cd ~/envs/app/lib/python*/site-packages && echo 'print(42)' > answer.py").ok();
        let run = ". ~/envs/app/bin/activate && subjail run -- python -c 'import answer'";
        host.sh(run).ok().stdout_is("42\n");
    });
}

#[test]
fn python_with_uv_and_a_cached_wheel() {
    as_user(|host| {
        let host = host.with_uv();
        let registry = host.with_workspace(host.outside());
        let metadata = "answer-1.0.dist-info";
        registry.write("answer.py", "ANSWER = 42\n");
        registry.write(
            format!("{metadata}/METADATA"),
            "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
        );
        registry.write(
            format!("{metadata}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        registry.write(format!("{metadata}/RECORD"), "");
        registry.mkdir("simple/answer");
        let wheel = "simple/answer/answer-1.0-py3-none-any.whl";
        registry.sh(format!("python3 -m zipfile -c {wheel} answer.py {metadata}")).ok();

        host.write(
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3'\ndependencies = ['answer']\n\
             [[tool.uv.index]]\nurl = 'http://127.0.0.1:8000/simple'\ndefault = true\n",
        );
        let server = serve_registry(&host);
        host.sh("uv sync").ok();
        stop(server);

        let run = "uv run --offline python -c 'import answer; print(answer.ANSWER)'";
        host.jailed(&["-w"], run).ok().stdout_is("42\n");
        host.sh("rm -r .venv").ok();
        host.jailed(&["-w"], run).ok().stdout_is("42\n");
    });
}

#[test]
fn c_with_make_a_shared_library_and_sanitizers() {
    as_user(|host| {
        host.write("answer.c", "int answer(void) { return 42; }\n");
        host.write("main.c", "int answer(void);\nint main(void) { return answer() != 42; }\n");
        host.write(
            "Makefile",
            "check: main\n\tLD_LIBRARY_PATH=. ./main && echo passed\n\
             main: main.o libanswer.so\n\t$(CC) -fsanitize=address,undefined -o $@ main.o -L. -lanswer\n\
             libanswer.so: answer.c\n\t$(CC) -shared -fPIC -o $@ $<\n",
        );
        host.jailed(&["-w"], "make -s -j2").ok().stdout_is("passed\n");
        host.jailed(&[], "cc -o /tmp/main main.c answer.c && /tmp/main").ok();
    });
}
