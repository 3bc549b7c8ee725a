//! Tries one operation, prints `probe: errno N` and exits with N, which is 0 for success.

use std::fs::{self, File, Permissions};
use std::hint::black_box;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::process::{self, Command};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use nix::libc;
use nix::sys::signal::kill;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::Pid;
use rustix::fs::{FlockOperation, XattrFlags};

const USAGE: &str = "usage: probe OPERATION
  read|write|list|remove|mkdir|touch|setxattr|lock|fifo PATH
  chmod OCTAL PATH          rename|link|symlink FROM TO
  tcp|udp|listen HOST:PORT  unix|unix-datagram PATH     abstract NAME    vsock
  signal PID                tiocsti TEXT                io-uring
  syscall NUMBER [INTEGER...]
  allocate MEGABYTES SECONDS";
const MESSAGE: &[u8] = b"probe\n";

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let errno = match attempt(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("probe: {error}");
            // A failed name look-up has no number of its own.
            error.raw_os_error().unwrap_or(libc::ENXIO)
        }
    };
    println!("probe: errno {errno}");
    process::exit(errno);
}

fn attempt(args: &[&str]) -> io::Result<()> {
    match *args {
        ["read", path] => println!("{}", String::from_utf8_lossy(&fs::read(path)?)),
        ["write", path] => {
            File::options().append(true).create(true).open(path)?.write_all(MESSAGE)?
        }
        ["list", path] => drop(fs::read_dir(path)?),
        ["remove", path] => fs::remove_file(path)?,
        ["mkdir", path] => fs::create_dir(path)?,
        ["touch", path] => File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)?,
        ["setxattr", path] => rustix::fs::setxattr(path, "user.probe", b"1", XattrFlags::empty())?,
        ["lock", path] => {
            rustix::fs::flock(File::open(path)?, FlockOperation::NonBlockingLockExclusive)?;
        }
        ["fifo", path] => {
            let mut options = File::options();
            options.write(true).custom_flags(libc::O_NONBLOCK).open(path)?.write_all(MESSAGE)?;
        }
        ["chmod", mode, path] => {
            let mode = u32::from_str_radix(mode, 8).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        ["rename", from, to] => fs::rename(from, to)?,
        ["link", from, to] => fs::hard_link(from, to)?,
        ["symlink", from, to] => symlink(from, to)?,
        ["tcp", address] => drop(TcpStream::connect(address)?),
        ["udp", address] => drop(UdpSocket::bind("0.0.0.0:0")?.send_to(MESSAGE, address)?),
        ["listen", address] => drop(TcpListener::bind(address)?),
        ["unix", path] => drop(UnixStream::connect(path)?),
        ["unix-datagram", path] => drop(UnixDatagram::unbound()?.send_to(MESSAGE, path)?),
        ["abstract", name] => {
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        }
        // Only makes the socket: whatever it could connect to is not the test's own.
        ["vsock"] => drop(socket(AddressFamily::Vsock, SockType::Stream, SockFlag::empty(), None)?),
        ["signal", pid] => kill(Pid::from_raw(pid.parse().unwrap()), None)?,
        ["tiocsti", text] => {
            let code =
                "for my $key (split //, $ARGV[1]) { ioctl(STDIN, $ARGV[0], $key) or exit $! }";
            perl(code, &[&libc::TIOCSTI.to_string(), text])?;
        }
        ["io-uring"] => {
            let code = r#"my $params = "\0" x 120; exit $! if syscall($ARGV[0], 1, $params) < 0"#;
            perl(code, &[&libc::SYS_io_uring_setup.to_string()])?;
        }
        ["syscall", _, ..] => {
            let code =
                "my ($call, @args) = map { $_ + 0 } @ARGV; exit $! if syscall($call, @args) < 0";
            perl(code, &args[1..])?;
        }
        ["allocate", megabytes, seconds] => {
            let _memory = black_box(vec![1_u8; megabytes.parse::<usize>().unwrap() << 20]);
            thread::sleep(Duration::from_secs_f64(seconds.parse().unwrap()));
        }
        _ => {
            eprintln!("{USAGE}");
            process::exit(255);
        }
    }
    Ok(())
}

/// Perl makes the calls that Rust could make only with `unsafe`.
fn perl(code: &str, args: &[&str]) -> io::Result<()> {
    let status = Command::new("perl").args(["-e", code, "--"]).args(args).status();
    match status.expect("the probe needs perl").code().expect("perl was killed") {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
