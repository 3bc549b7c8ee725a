//! A refused look-up has a name and no port. Where the command line has the port, the denial gets it,
//! so that its flag is one that works.

use std::collections::BTreeSet;

use subjail_base::{Denial, DenialKind};
use subjail_policy::Host;
use url::Url;

use super::grants::flag_for;

/// What stands around an address in a script or an option.
const DELIMITERS: &str = "\"'`;|&<>(),=";
const SSH_PORT: u16 = 22;

/// Turns each denial of a bare name into `HOST:PORT`, if `command` names that host with one port only.
pub fn add_ports(denials: &mut Vec<Denial>, command: &[String]) {
    let is_delimiter = |it: char| it.is_whitespace() || DELIMITERS.contains(it);
    let words = command.iter().flat_map(|argument| argument.split(is_delimiter));
    let named = std::cell::LazyCell::new(|| words.filter_map(address).collect::<BTreeSet<_>>());
    for mut denial in std::mem::take(denials) {
        if let (DenialKind::Network, Ok(host)) = (denial.kind, denial.target.parse::<Host>())
            && let [(_, port)] = named.iter().filter(|it| it.0 == host).collect::<Vec<_>>()[..]
        {
            (denial.target, denial.flag) = (format!("{host}:{port}"), Some(flag_for(&host, *port)));
        }
        if !denials.contains(&denial) {
            denials.push(denial);
        }
    }
}

/// Reads a URL, `HOST:PORT`, or git's and scp's `USER@HOST:PATH`.
fn address(word: &str) -> Option<(Host, u16)> {
    if word.contains("://") {
        // As in pip's `git+https://`.
        let url = Url::parse(word.strip_prefix("git+").unwrap_or(word)).ok()?;
        let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(SSH_PORT));
        return url.host_str()?.parse().ok().zip(port);
    }
    let (host, rest) = word.split_once(':')?;
    match host.split_once('@') {
        Some((_user, host)) => host.parse().ok().zip(Some(SSH_PORT)),
        None => host.parse().ok().zip(rest.split('/').next()?.parse().ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_one_port_that_the_command_line_has_for_it() {
        for (script, expected) in [
            ("curl 'https://A.test./x?y=1'", "a.test:443"),
            ("pip install git+https://a.test/x", "a.test:443"),
            ("psql --dbname=postgres://me@a.test:5432/db", "a.test:5432"),
            ("git clone git@a.test:me/x; ssh ssh://a.test", "a.test:22"),
            ("curl a.test:8080/x b.test:1", "a.test:8080"),
            ("curl http://a.test https://a.test", "a.test"),
            ("curl a.test https://b.a.test postgres://a.test", "a.test"),
        ] {
            let denial = Denial { kind: DenialKind::Network, target: "a.test".into(), flag: None };
            let mut denials = vec![denial];
            add_ports(&mut denials, &["sh", "-c", script].map(String::from));
            assert_eq!(denials[0].target, expected, "{script}");
        }
    }
}
