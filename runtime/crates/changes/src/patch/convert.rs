//! Git converts some files between its repository and the working tree. `git apply` compares a patch
//! with the repository's form, so a patch of such a file has to be in that form too.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use crate::entry::Entry;
use crate::git::Git;
use crate::lfs;
use crate::node::{Content, Node};
use crate::repository::Repository;

/// `entries` with an LFS file's old content as its pointer, and with the line ends that git stores.
///
/// An LFS file's new content stays as it is: git writes it through, and a pointer would name an
/// object that the repository does not have.
pub fn for_git_apply<'a>(entries: &'a [Entry], top: &Path) -> io::Result<Cow<'a, [Entry]>> {
    let Some(repository) = Repository::discover(top) else { return Ok(entries.into()) };
    let has_lfs = repository.common_dir.join("lfs").exists();
    let (mut indices, mut paths) = (Vec::new(), Vec::new());
    for (index, entry) in entries.iter().enumerate() {
        if let (Node::File(_, old), Ok(path)) =
            (&entry.before, entry.path.strip_prefix(&repository.top))
            && (has_lfs || without_returns(old)?.is_some())
        {
            indices.push(index);
            paths.push(path);
        }
    }
    if paths.is_empty() {
        return Ok(entries.into());
    }
    let git = Git::with_objects(&repository.git_dir, &repository.common_dir.join("objects"));
    let git = git.with_user_settings().with_work_tree(&repository.top);
    let [filters, texts, ends] = ["filter", "text", "eol"].map(|name| git.attribute(name, &paths));
    let is_automatic = git.run(&["config", "core.autocrlf"], "").is_ok_and(|it| it == "true");
    let mut converted = entries.to_vec();
    for (((index, filter), text), end) in indices.into_iter().zip(filters?).zip(texts?).zip(ends?) {
        // The new half of a rename is another entry.
        let from = Some(&entries[index].path);
        let is_deletion = entries[index].is_deletion();
        let moved = is_deletion.then(|| entries.iter().position(|it| it.from.as_ref() == from));
        let target = moved.flatten().unwrap_or(index);
        let (Some(old), new) = (entries[index].before.content(), entries[target].after.content())
        else {
            continue;
        };
        if new.as_ref().map(|new| new.same(&old)).transpose()? == Some(true) {
            continue;
        }
        if filter == "lfs" {
            replace(&mut converted[index].before, lfs::pointer(&old)?.map(|(_, it)| it));
        } else if text != "unset" && (end == "crlf" || is_automatic && end != "lf") {
            let new = new.as_ref().map(without_returns).transpose()?.flatten();
            replace(&mut converted[index].before, without_returns(&old)?);
            replace(&mut converted[target].after, new);
        }
    }
    Ok(converted.into())
}

fn replace(node: &mut Node, content: Option<Content>) {
    if let (Node::File(_, old), Some(new)) = (node, content) {
        *old = new;
    }
}

/// The text with `\n` for each `\r\n`, if it has any.
fn without_returns(content: &Content) -> io::Result<Option<Content>> {
    let Some(text) = content.text()?.filter(|it| memchr::memmem::find(it, b"\r\n").is_some())
    else {
        return Ok(None);
    };
    let kept = text.iter().enumerate().filter(|&(at, _)| !text[at..].starts_with(b"\r\n"));
    Ok(Some(Content::Memory(kept.map(|(_, &byte)| byte).collect())))
}
