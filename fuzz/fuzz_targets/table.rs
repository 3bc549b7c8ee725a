//! A batch's table.

#![no_main]

#[path = "../../runtime/src/fanout/batch/table/mod.rs"]
#[allow(dead_code)]
mod table;

use std::io::Write;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(table) = table::Table::open(file.path(), &["a".into()]) else { return };
    let _ = table.check_for_doubts();
    assert!(table.rows().flatten().all(|row: table::Row| row.cells.len() == table.columns.len()));
});
