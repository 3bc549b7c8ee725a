//! Questions to the table of secrets.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::name_table::{NameTable, section};

const TABLE: &str = include_str!("table.txt");
/// A well-known service's key is at least this long.
const MIN_TOKEN_BYTES: usize = 20;

/// What a file's name says of its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Secret,
    /// A private key, unless [`is_public_key`] holds for its content.
    Key,
    /// Settings, of which some may be secret.
    Settings,
    /// Code or data that is secret if git ignores it.
    SecretIfIgnored,
}

static FILES: LazyLock<NameTable<FileKind>> = LazyLock::new(|| {
    let sections = [
        ("settings file", FileKind::Settings),
        ("secret file", FileKind::Secret),
        ("secret folder", FileKind::Secret),
        ("key file", FileKind::Key),
        ("ignored file", FileKind::SecretIfIgnored),
    ];
    NameTable::new(TABLE, &sections)
});
static PUBLIC: LazyLock<NameTable<()>> = LazyLock::new(|| only(&["public file", "public folder"]));
static SOURCE: LazyLock<NameTable<()>> = LazyLock::new(|| only(&["source file"]));
static PACKAGES: LazyLock<NameTable<()>> = LazyLock::new(|| only(&["package folder"]));
static REQUEST_KEYS: LazyLock<NameTable<()>> = LazyLock::new(|| only(&["request key"]));
static KEYS: LazyLock<NameTable<bool>> =
    LazyLock::new(|| NameTable::new(TABLE, &[("plain key", false), ("secret key", true)]));
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| listed("secret word").collect());
/// How the names of backups end. Emacs also puts a `#` in front, and Vim a dot.
const BACKUPS: [&str; 9] = ["~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".swp", ".swo"];
static PREFIXES: LazyLock<Vec<&str>> = LazyLock::new(|| listed("token prefix").collect());

fn only(sections: &[&str]) -> NameTable<()> {
    NameTable::new(TABLE, &sections.iter().map(|name| (*name, ())).collect::<Vec<_>>())
}

/// The entries of one section of the table.
pub fn listed(heading: &str) -> impl Iterator<Item = &'static str> {
    section(TABLE, heading)
}

/// What the file at `path` may hold. `in_secret_folder` says whether [`is_secret_folder`] holds for
/// a folder around it, which a caller that walks a tree knows already.
pub fn file_kind(path: &Path, in_secret_folder: bool) -> Option<FileKind> {
    let by_folder = || match SOURCE.get(path, false) {
        Some(()) => FileKind::SecretIfIgnored,
        None => FileKind::Secret,
    };
    let kind =
        match FILES.get(path, false).or_else(|| FILES.get(original_of(path)?.as_ref(), false)) {
            None | Some(FileKind::SecretIfIgnored) if in_secret_folder => by_folder(),
            kind => kind?,
        };
    // Translations are often named for their topic, as in `locales/en/auth.json`.
    let is_translation = path.extension().is_some_and(|it| it == "json" || it == "yml")
        && path.ancestors().skip(1).take(2).any(|folder| PUBLIC.get(folder, true).is_some());
    (PUBLIC.get(path, false).is_none() && !is_translation).then_some(kind)
}

/// Whether `path` is named as a downloaded service account's key is, for a project and some hex
/// digits. So are other files, and only the content tells.
pub fn is_named_like_a_download(path: &Path) -> bool {
    let stem = path.as_os_str().as_encoded_bytes().strip_suffix(b".json").unwrap_or_default();
    let digits = stem.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let (start, digits) = stem.split_at(stem.len() - digits);
    // A shorter number is a year or a count.
    let is_id = digits.len() >= 12 || digits.len() >= 4 && !digits.iter().all(u8::is_ascii_digit);
    is_id && start.ends_with(b"-")
}

/// The file that `path` is a backup of, or an editor's copy, by its name.
fn original_of(path: &Path) -> Option<PathBuf> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let ending = BACKUPS.iter().find(|ending| bytes.ends_with(ending.as_bytes()))?;
    let name = path.file_name()?.to_str()?.strip_suffix(ending)?;
    let original = match *ending {
        "#" => name.strip_prefix('#')?,
        ".swp" | ".swo" if FILES.get(name.as_ref(), false).is_none() => name.strip_prefix('.')?,
        _ => name,
    };
    Some(path.with_file_name(original))
}

/// Whether `folder` is one that people keep only secrets in.
pub fn is_secret_folder(folder: &Path) -> bool {
    FILES.get(folder, true).is_some()
}

/// Whether `folder` holds installed packages, and so nothing of the user's own.
pub fn is_package_folder(folder: &Path) -> bool {
    PACKAGES.get(folder, true).is_some()
}

/// Whether `content` is PEM text with only certificates, public keys and the like.
pub fn is_public_key(content: &[u8]) -> bool {
    let has = |sign: &str| memchr::memmem::find(content, sign.as_bytes()).is_some();
    let public = ["CERTIFICATE", "PUBLIC KEY", "PARAMETERS-----", "X509 CRL"];
    has("-----BEGIN ") && public.into_iter().any(has) && !has("PRIVATE KEY")
}

/// Whether `content` is a private key, or JSON that holds one, as a service account's file does.
pub fn is_private_key(content: &[u8]) -> bool {
    let has = |sign: &str| memchr::memmem::find(content, sign.as_bytes()).is_some();
    let start = content.trim_ascii_start();
    (start.starts_with(b"-----BEGIN ") || start.starts_with(b"{")) && has("PRIVATE KEY")
        || has("AGE-SECRET-KEY-1") && !content.contains(&0)
}

/// Whether the setting or variable `name` has a secret for its value.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.trim().trim_matches(['"', '\'']).to_ascii_lowercase().replace('/', ":");
    KEYS.get(name.as_ref(), false).unwrap_or_else(|| WORDS.iter().any(|word| name.contains(word)))
}

/// Whether the header or query parameter `name` carries a credential.
pub fn is_secret_in_request(name: &str) -> bool {
    is_secret_name(name) || REQUEST_KEYS.get(name.as_ref(), false).is_some()
}

/// Whether `word` is a key of a well-known service, and not a name such as `npm_config_registry`.
pub fn is_token(word: &str) -> bool {
    let is_one_case = |part: &str| part == part.to_lowercase() || part == part.to_uppercase();
    let is_plain = |part: &str| {
        part.len() < 16 && !part.contains(|c: char| c.is_ascii_digit()) && is_one_case(part)
    };
    word.len() >= MIN_TOKEN_BYTES
        && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && !word.split(['_', '-', '.']).all(is_plain)
}
