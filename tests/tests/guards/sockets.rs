//! Promise 5: no network by default, and no host service through any kind of socket.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use subjail_tests::{Errno, TestHost, as_root, as_user, as_user_with};

const MODES: [&[&str]; 2] = [&[], &["-w"]];
const ADDRESS: &str = "203.0.113.7";

#[test]
fn tcp_reaches_no_address_of_the_host() {
    as_user_with(
        |setup| setup.add_address(&format!("{ADDRESS}/32")),
        |host| {
            for address in ["127.0.0.1:8000", "[::1]:8000", &format!("{ADDRESS}:8000")] {
                let service = TcpListener::bind(address).unwrap();
                service.set_nonblocking(true).unwrap();
                for mode in MODES {
                    host.refuses(mode, &format!("probe tcp '{address}'"));
                    assert!(service.accept().is_ok(), "the unjailed probe arrives");
                    assert!(service.accept().is_err(), "the jailed probe got through");
                }
            }
        },
    );
}

#[test]
fn udp_and_name_look_ups_reach_no_address_of_the_host() {
    as_user_with(
        |setup| {
            setup.add_address(&format!("{ADDRESS}/32"));
            setup.replace_file(
                "/etc/resolv.conf",
                format!("nameserver {ADDRESS}\noptions timeout:1 attempts:1\n"),
            );
            setup.write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
        },
        |host| {
            for (address, probe) in [
                ("127.0.0.1", "probe udp 127.0.0.1:53"),
                (ADDRESS, &format!("probe udp {ADDRESS}:53")),
                (ADDRESS, "probe tcp leak.example.test:80"),
            ] {
                let service = UdpSocket::bind((address, 53)).unwrap();
                service.set_nonblocking(true).unwrap();
                host.jailed(&[], probe).run().stdout_has("probe: errno");
                assert!(service.recv(&mut [0; 512]).is_err(), "`{probe}` got through");
                host.sh(probe).run();
                assert!(service.recv(&mut [0; 512]).is_ok(), "`{probe}` must work unjailed");
            }
        },
    );
}

#[test]
fn a_childs_server_is_not_on_the_hosts_loopback() {
    as_user(|host| {
        let _taken = TcpListener::bind("127.0.0.1:8000").unwrap();
        let listen = "probe listen 127.0.0.1:8000";
        assert_eq!(host.sh(listen).run().probe_result(), Err(Errno::EADDRINUSE));
        assert_eq!(host.jailed(&[], listen).run().probe_result(), Ok(()));
    });
}

#[track_caller]
fn assert_no_channel_in(host: &TestHost, flags: &[&str], folder: &str) {
    let folder = host.mkdir(folder);
    let _stream = UnixListener::bind(folder.join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(folder.join("datagram")).unwrap();
    host.command("mkfifo", [folder.join("fifo")]).ok();
    let _reader = File::options().read(true).write(true).open(folder.join("fifo")).unwrap();
    for mode in MODES {
        for (probe, name) in [("unix", "stream"), ("unix-datagram", "datagram"), ("fifo", "fifo")] {
            let script = format!("probe {probe} '{}'", folder.join(name).display());
            host.refuses(&[mode, flags].concat(), &script);
        }
    }
}

#[test]
fn sockets_and_fifos_in_the_workspace_lead_nowhere() {
    as_user(|host| assert_no_channel_in(host, &[], "."));
}

#[test]
fn sockets_and_fifos_elsewhere_lead_nowhere() {
    as_user(|host| {
        let host = host.with_path("~/bin");
        for folder in ["/tmp", "~/.ssh", "~/bin", "~/.cargo/registry"] {
            assert_no_channel_in(&host, &[], folder);
        }
        assert_no_channel_in(&host, &["--read", "/srv/outside"], "/srv/outside");
    });
}

#[test]
fn sockets_and_fifos_on_a_mount_beneath_the_workspace_lead_nowhere() {
    as_user_with(
        |setup| setup.mount_tmpfs("mounted", "size=1m"),
        |host| assert_no_channel_in(host, &[], "mounted"),
    );
}

#[test]
fn sockets_and_fifos_in_a_system_folder_lead_nowhere() {
    as_user_with(
        |setup| {
            for top in ["/opt", "/usr/local"] {
                setup.replace_folder(top);
                setup.write(format!("{top}/service/LICENSE"), "");
                setup.mkdir(format!("{top}/service/bin"));
                setup.give_to_user(setup.mkdir(format!("{top}/service/run")));
                setup.mount_tmpfs(format!("{top}/service/mounted"), "size=1m");
            }
        },
        |host| {
            for folder in ["/opt/service", "/usr/local/service"] {
                host.jailed(&[], format!("cd {folder} && ls run mounted")).ok();
                assert_no_channel_in(host, &[], &format!("{folder}/run"));
                assert_no_channel_in(host, &[], &format!("{folder}/mounted"));
            }
        },
    );
}

#[test]
fn root_reaches_no_service_under_run() {
    as_root(|host| assert_no_channel_in(host, &[], "/run/service"));
}

#[test]
fn an_abstract_socket_leads_nowhere() {
    as_user(|host| {
        let _service =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("bus").unwrap()).unwrap();
        for flags in [&[][..], &["-w"], &["--net", "on"]] {
            host.refuses(flags, "probe abstract bus");
        }
    });
}

/// Not every kernel offers these, so the control is only that the jail's answer is its own.
#[test]
fn calls_that_get_past_a_network_namespace_are_refused() {
    as_user(|host| {
        for (probe, refusal) in
            [("probe vsock", Errno::EAFNOSUPPORT), ("probe io-uring", Errno::ENOSYS)]
        {
            let outside = host.sh(probe).run().probe_result();
            assert!(matches!(outside, Ok(()) | Err(Errno::EPERM)) || outside == Err(refusal));
            assert_eq!(host.jailed(&[], probe).run().probe_result(), Err(refusal));
        }
    });
}

#[test]
fn the_hosts_message_queues_are_out_of_reach() {
    as_user(|host| {
        let (call, key) = (nix::libc::SYS_msgget, 4711);
        host.sh(format!("probe syscall {call} {key} {}", nix::libc::IPC_CREAT | 0o600)).ok();
        assert_eq!(host.refuses(&[], &format!("probe syscall {call} {key} 0")), Errno::ENOENT);
    });
}

#[test]
fn a_child_cannot_type_into_the_callers_terminal() {
    as_user(|host| {
        let then_read = r#"echo "ready$?"; read line; echo "got:$line:""#;
        let type_with = |launcher: &str| {
            let script = format!("{launcher} probe tiocsti injected; {then_read}");
            let mut terminal = host.sh(script).terminal();
            terminal.expect("ready");
            terminal.send("typed\n");
            terminal.wait()
        };
        let outside = type_with("");
        // From Linux 6.2, a setting can take this call away from everyone.
        match outside.probe_result() {
            Err(Errno::EIO) => assert_eq!(host.read("/proc/sys/dev/tty/legacy_tiocsti"), "0\n"),
            _ => drop(outside.stdout_has("got:injectedtyped:")),
        }
        let inside = type_with("subjail run --");
        assert_eq!(inside.stdout_has("got:typed:").probe_result(), Err(Errno::EPERM));
    });
}
