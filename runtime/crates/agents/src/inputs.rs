//! What a task carries: its text, pictures and an output schema.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use serde_json::Value;
use subjail_base::{Error, Result, text};

use crate::event::end_of;

/// Codex refuses a longer input.
const MAX_PROMPT_CHARACTERS: usize = 1 << 20;
const MAX_IMAGE_BYTES: u64 = 50 << 20;
const SCHEMA_URL: &str = "schema:///output";

pub(crate) fn check_prompt(prompt: &str) -> Result<()> {
    if prompt.trim().is_empty() {
        return Err(Error::bad_input("the task is empty", "say what the agent should do"));
    }
    if prompt.chars().count() > MAX_PROMPT_CHARACTERS {
        return Err(Error::bad_input(
            format!("the task is longer than the limit of {MAX_PROMPT_CHARACTERS} characters"),
            "put the material in a file of the workspace, and name that file in the task",
        ));
    }
    Ok(())
}

/// A JSON Schema that a task's final answer must fit. An agent does not make sure of that.
#[derive(Clone, Debug)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    source: Value,
    schemas: boon::Schemas,
    root: boon::SchemaIndex,
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

impl Schema {
    pub fn new(schema: Value) -> Result<Self> {
        let invalid = |cause: String| {
            Error::bad_input(
                format!("the output schema is not a JSON Schema: {cause}"),
                r#"write one such as `{"type": "object", "properties": {...}}`, with no outside `$ref`"#,
            )
        };
        if !schema.is_object() {
            return Err(invalid("it is not an object".into()));
        }
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        // The default loader would read any file that a `$ref` names.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let refused = |error: boon::CompileError| {
            invalid(format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "))
        };
        compiler.add_resource(SCHEMA_URL, schema.clone()).map_err(refused)?;
        let root = compiler.compile(SCHEMA_URL, &mut schemas).map_err(refused)?;
        Ok(Self(Arc::new(Compiled { source: schema, schemas, root })))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let unusable = |cause: String, fix| {
            Error::bad_input(format!("output schema `{}`: {cause}", path.display()), fix)
        };
        let text = text::read_file(path)
            .map_err(|error| unusable(error.to_string(), "name a readable JSON file in UTF-8"))?;
        let schema = serde_json::from_str(&text).map_err(|error| {
            unusable(error.to_string(), "write strict JSON, with no comments or trailing commas")
        })?;
        Self::new(schema)
    }

    pub fn as_json(&self) -> &Value {
        &self.0.source
    }

    /// `answer` as JSON, or why it does not fit.
    pub fn check(&self, answer: &str) -> Result<Value, String> {
        let value = serde_json::from_str(answer).map_err(|error| {
            format!("the answer is not the JSON that the schema asks for: {error}")
        })?;
        if let Err(error) = self.0.schemas.validate(&value, self.0.root) {
            let causes = std::iter::successors(Some(&error), |error| error.causes.first());
            let first = causes.last().unwrap_or(&error);
            let place = Some(first.instance_location.to_string()).filter(|path| !path.is_empty());
            let cause = format!("at `{}`: {}", place.as_deref().unwrap_or("/"), first.kind);
            return Err(format!("the answer does not fit the schema {}", end_of(&cause)));
        }
        Ok(value)
    }
}

/// A picture for the model. It travels with the task, so the jail need not see its file.
#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) media_type: String,
    pub(crate) base64: Arc<str>,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::bad_input(
                format!("image `{}`: {cause}", path.display()),
                "name a PNG, JPEG, GIF or WebP file of at most 50 MiB",
            )
        };
        let bytes = read_bytes(path).map_err(|error| unusable(&error))?;
        let format = match bytes.as_slice() {
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return Err(unusable(&"it is in no format that models read")),
        };
        let encoded = base64::engine::general_purpose::STANDARD.encode(bytes);
        Ok(Self { media_type: format!("image/{format}"), base64: encoded.into() })
    }
}

pub(crate) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_IMAGE_BYTES
    {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 50 MiB"));
    }
    Ok(bytes)
}
