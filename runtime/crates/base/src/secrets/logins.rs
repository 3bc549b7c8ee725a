//! Logins in URLs.

use super::names::is_secret_name;

/// `text` with the login left out of each URL, and the value out of each secret query parameter.
/// A user name for SSH stays, and so does a reference to a variable.
pub fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (url, after) = part.split_at(part.find(ends_url).unwrap_or(part.len()));
        let rest = match authority(url, &kept).rsplit_once('@') {
            Some((user, _)) if kept.ends_with("ssh") && !user.contains(':') => url,
            Some((login, _)) if !login.rsplit(':').next().is_some_and(is_reference) => {
                &url[login.len() + 1..]
            }
            _ => url,
        };
        kept += "://";
        // A conda channel has its token in the path.
        let channel = rest.split_once("/t/").filter(|(host, _)| host.contains("conda"));
        let channel = channel.and_then(|(host, path)| Some((host, path.split_once('/')?)));
        let rest = match channel.filter(|(_, (token, _))| !is_reference(token)) {
            Some((host, (_, path))) => &format!("{host}/{path}"),
            None => rest,
        };
        for piece in rest.split_inclusive(['?', '&', ';']) {
            let setting = piece.trim_end_matches(['?', '&', ';']);
            match setting.split_once('=') {
                Some((name, value)) if is_secret_name(name) && !is_reference(value) => {
                    kept.extend([name, "=", &piece[setting.len()..]]);
                }
                _ => kept += piece,
            }
        }
        kept += after;
    }
    kept
}

/// The login and the host of `url`, which follows the scheme that `before` ends with.
fn authority<'a>(url: &'a str, before: &str) -> &'a str {
    let plain = url.split('/').next().unwrap_or_default();
    let is_port = |text: &str| text.bytes().all(|it| it.is_ascii_digit()) || is_reference(text);
    // People paste a password as it is, slashes and all. Its start then stands where a port would.
    let host = plain.rsplit('@').next().unwrap_or_default();
    let is_cut_short = !before.ends_with("ssh")
        && !host.contains(['[', '{'])
        && host.split_once(':').is_some_and(|(_, after)| !is_port(after));
    let end = url[plain.len()..].find('@').filter(|_| is_cut_short);
    end.map_or(plain, |at| &url[..=plain.len() + at])
}

fn ends_url(character: char) -> bool {
    character.is_whitespace() || "\"'<>".contains(character)
}

/// Whether `value` only names a variable, as `${NAME}`, `${env.NAME}`, `$NAME` and `%NAME%` do.
/// A default, as in `${NAME:-text}`, may be a secret itself.
pub(super) fn is_reference(value: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
    };
    let between = |start, end| value.strip_prefix(start)?.strip_suffix(end);
    if let Some(inner) =
        between("${", "}").or_else(|| between("{", "}").filter(|it| it.contains(':')))
    {
        let inner = inner.trim_end_matches(['?', '-', ':']);
        let mut sources = ["env:", "input:", "localEnv:"].into_iter();
        return is_name(sources.find_map(|source| inner.strip_prefix(source)).unwrap_or(inner));
    }
    // Without braces, only capitals tell a name from a password that starts with the sign.
    let bare = value.strip_prefix('$').or_else(|| between("%", "%"));
    bare.is_some_and(|name| is_name(name) && name == name.to_uppercase())
}
