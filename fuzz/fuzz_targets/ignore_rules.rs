//! A `.gitignore`, as a workspace is listed.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use subjail_changes::folder::Folder;
use subjail_changes::list::FileList;

static WORKSPACE: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let top = tempfile::tempdir().unwrap();
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(top.path())
            .status()
            .unwrap()
            .success()
    );
    fs::create_dir_all(top.path().join("a/b")).unwrap();
    fs::write(top.path().join("a/b/c.d"), "").unwrap();
    top
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let top = WORKSPACE.path();
    fs::write(top.join(".gitignore"), bytes).unwrap();
    FileList::of_folder(Folder::open(top).unwrap(), top).unwrap();
});
