//! Reads the branch and commit that a repository is on.

use subjail_base::report::Head;

use crate::folder::Folder;
use crate::git::Git;
use crate::repository::Repository;
use crate::view::{LayerStack, MergedFs};

/// What `HEAD` holds in a repository that keeps its refs in the reftable format.
const REFTABLE: &str = "refs/heads/.invalid";

/// As `disk` shows it. `None` for the reftable format, which only git can read.
pub fn read(disk: &MergedFs, repository: &Repository) -> Option<Head> {
    let text = |path: std::path::PathBuf| String::from_utf8(disk.read(&path)).ok();
    let head = text(repository.git_dir.join("HEAD"))?;
    let Some(name) = head.strip_prefix("ref:").map(str::trim) else {
        return as_id(&head).map(|id| Head { branch: None, commit: Some(id) });
    };
    if name == REFTABLE || !name.starts_with("refs/") || name.contains("..") {
        return None;
    }
    let packed = || {
        let all = text(repository.common_dir.join("packed-refs"))?;
        all.lines().find_map(|line| as_id(line.strip_suffix(name)?.strip_suffix(' ')?))
    };
    let loose = text(repository.common_dir.join(name)).and_then(|text| as_id(&text));
    Some(Head { branch: Some(short(name)), commit: loose.or_else(packed) })
}

/// As the host has it now.
pub fn of_host(repository: &Repository) -> Option<Head> {
    let common = &repository.common_dir;
    let disk = MergedFs(vec![LayerStack::live(common, Folder::open(common).ok()?)]);
    read(&disk, repository).or_else(|| {
        let git = Git::with_objects(&repository.git_dir, &common.join("objects"));
        let branch = git.run(&["symbolic-ref", "--quiet", "HEAD"], "").ok();
        let head = Head { branch: branch.as_deref().map(short), commit: git.resolve("HEAD") };
        Some(head).filter(|head| *head != Head::default())
    })
}

fn short(name: &str) -> String {
    name.strip_prefix("refs/heads/").unwrap_or(name).into()
}

fn as_id(text: &str) -> Option<String> {
    let id = text.trim();
    ([40, 64].contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit())).then(|| id.into())
}
