//! Turns the table of ecosystems into the Rust expression that `view/ecosystems.rs` includes.

use std::error::Error;
use std::path::Path;

use toml::de::{DeTable, DeValue};

const TABLE: &str = "src/view/ecosystems.toml";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={TABLE}");
    let text = std::fs::read_to_string(TABLE)?;
    let mut code = String::from("vec![\n");
    for (name, tool) in DeTable::parse(&text)?.get_ref() {
        code += "Tool {\n";
        for (key, value) in tool.get_ref().as_table().ok_or(format!("`{name}` is no table"))? {
            let value = expression(value.get_ref()).ok_or(format!("`{name}.{key}` is not text"))?;
            code += &format!("{}: {value},\n", key.get_ref().replace('-', "_"));
        }
        code += "..Tool::default() },\n";
    }
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("ecosystems.rs"), code + "]")?)
}

fn expression(value: &DeValue) -> Option<String> {
    if let Some(table) = value.as_table() {
        let pairs = table.iter().map(|(key, it)| Some((key.get_ref(), it.get_ref().as_str()?)));
        let pairs = pairs.collect::<Option<Vec<_>>>()?;
        return Some(format!("{pairs:?}.map(|(key, line)| (key.into(), line.into())).into()"));
    }
    let entries = value.as_array()?.iter().map(|entry| entry.get_ref().as_str());
    Some(format!("list(&{:?})", entries.collect::<Option<Vec<_>>>()?))
}
