//! The files that send a jail's look-ups to the launcher.

use std::path::Path;

pub(super) use subjail_shim::network::HOSTNAME;

const NSSWITCH: &str = "/etc/nsswitch.conf";

/// The files that replace the host's in a jail with a network of its own: path and content.
pub fn resolver_files() -> Vec<(&'static str, Vec<u8>)> {
    let hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost {HOSTNAME}\n");
    let mut files = vec![
        ("/etc/resolv.conf", b"nameserver 127.0.0.1\n".to_vec()),
        // The host's entries would send a granted name around its stand-in address.
        ("/etc/hosts", hosts.into_bytes()),
    ];
    let nsswitch = subjail_base::text::read_file(Path::new(NSSWITCH)).ok();
    files
        .extend(nsswitch.as_deref().and_then(with_plain_hosts).map(|text| (NSSWITCH, text.into())));
    files
}

/// `nsswitch.conf` with hosts found through files and DNS alone, unless they are already.
fn with_plain_hosts(nsswitch: &str) -> Option<String> {
    let is_for_hosts = |line: &&str| line.trim_start().starts_with("hosts:");
    let (hosts, others): (Vec<_>, Vec<_>) = nsswitch.lines().partition(is_for_hosts);
    let is_plain = |line: &&str| line.split_whitespace().eq(["hosts:", "files", "dns"]);
    (!hosts.iter().all(is_plain)).then(|| format!("{}\nhosts: files dns\n", others.join("\n")))
}

#[cfg(test)]
mod tests {
    use super::with_plain_hosts;

    #[test]
    fn only_an_nsswitch_that_asks_host_daemons_is_replaced() {
        assert_eq!(with_plain_hosts("passwd: files\nhosts:\t files dns\n"), None);
        let desktop = "hosts: files mdns4_minimal [NOTFOUND=return] resolve\npasswd: files sss\n";
        assert_eq!(with_plain_hosts(desktop).unwrap(), "passwd: files sss\nhosts: files dns\n");
    }
}
