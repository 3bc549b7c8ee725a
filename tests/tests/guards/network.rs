//! The redirect, with no client but bash, so that it is shown on the second kernel too.

use std::io::{self, Write};

use subjail_tests::internet::{Log, denials, serve, with_internet};
use subjail_tests::wait_for;

const GRANT: [&str; 2] = ["--allow-host", "a.test:7000"];

#[test]
fn only_granted_connections_leave_the_jail() {
    with_internet(|host, _| {
        serve("[::]:7000", |mut client| client.write_all(b"reached\n"));
        let script = "for to in a.test b.test 203.0.113.5 2001:db8::5 2001:db8::6; do
                          bash -c \"cat < /dev/tcp/$to/7000\" || echo refused
                      done";
        host.sh(script).ok().stdout_is(&"reached\n".repeat(5));
        let flags = [GRANT, ["--allow-host", "[2001:db8::5]:7000"]].concat();
        let (output, report) = host.jailed(&flags, script).run_with_report();
        output.stdout_is("reached\nrefused\nrefused\nreached\nrefused\n");
        assert_eq!(denials(&report).len(), 3);
    });
}

#[test]
fn what_a_command_sends_as_it_exits_is_delivered() {
    with_internet(|host, _| {
        let received = Log::default();
        let log = received.clone();
        serve("[::]:7000", move |client| io::read_to_string(client).map(|text| log.push(text)));
        for (flags, name) in [(GRANT, "a.test"), (["--host-port", "7000"], "127.0.0.1")] {
            host.jailed(&flags, format!("bash -c 'echo bye > /dev/tcp/{name}/7000'")).ok();
            assert_eq!(wait_for("the last words", || received.take().pop()), "bye\n");
        }
    });
}
