//! Everyday tools in a jail, beside a bare overlay and no jail at all. Each time includes the exit.

use subjail_tests::TestHost;

use crate::measure::{Bench, Side, command, side, time};
use crate::{fixtures, peers};

fn sides<'a>(host: &'a TestHost, script: &'a str) -> Vec<Side<'a>> {
    let shell = ["/bin/sh", "-c", script];
    vec![
        command("subjail", peers::subjail(host, &["-w"]).args(shell)),
        side("bubblewrap --overlay", move || time(&peers::bwrap_overlay(host).args(shell))),
        command("no jail", host.sh(script)),
    ]
}

fn rust_project(host: &TestHost) {
    host.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n");
    let mut main = String::from("fn main() {\n");
    for module in 0..40 {
        let function = |n| {
            format!(
                "pub fn f{n}(a: &[u32]) -> String {{
                     a.iter().filter(|x| **x > {n}).map(|x| format!(\"{{x}}\")).collect() }}\n"
            )
        };
        host.write(format!("src/m{module}.rs"), (0..10).map(function).collect::<String>());
        main = format!("pub mod m{module};\n{main}println!(\"{{}}\", m{module}::f0(&[1]));\n");
    }
    host.write("src/main.rs", main + "}\n");
    host.write(".gitignore", "/target\n");
    host.git_init();
    host.sh("cargo build").ok();
}

fn node_project(host: &TestHost) {
    host.write("package.json", r#"{"name": "app", "scripts": {"test": "node --test"}}"#);
    for package in 0..300 {
        host.write(format!("node_modules/p{package}/index.js"), "module.exports = 1;\n");
    }
    let test =
        "require('node:test')('loads', () => { for (let n = 0; n < 300; n++) require('p' + n) });";
    for file in 0..4 {
        host.write(format!("{file}.test.js"), test);
    }
    host.write(".gitignore", "/node_modules\n");
    host.git_init();
}

pub fn run(bench: &Bench) {
    let (host, files) = (&bench.host, bench.scaled(50_000));
    fixtures::repository(host, files);
    let (rust, node) = (host.with_workspace("../rust"), host.with_workspace("../node"));
    rust_project(&rust);
    node_project(&node);
    bench.settle();

    for script in ["git status", "rg --count 'of file 7$' ."] {
        let mut sides = sides(host, script);
        let sandlock = peers::sandlock_workdir(host).args(["/bin/sh", "-c", script]);
        sides.push(command("sandlock --workdir", sandlock));
        bench.compare(&format!("`{script}` in {files} files"), 5, sides);
    }
    bench.compare("`cargo build` with nothing to do", 15, sides(&rust, "cargo build"));
    let rebuild = "touch src/m0.rs && cargo build";
    bench.compare("`cargo build` after one file is touched", 7, sides(&rust, rebuild));
    bench.compare("`npm test`", 7, sides(&node, "npm test"));
}
