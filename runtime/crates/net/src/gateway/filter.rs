//! Decides whether a model request may go to the provider.
//!
//! A provider acts outside the jail: it can run tools, fetch URLs and recall what the user stored.
//! The check is one pass that builds nothing, and the bytes that pass are the bytes that are sent.
//! So it refuses what two JSON parsers could read differently, such as a repeated key.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

const MAX_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 128;
const MAX_QUOTED_CHARS: usize = 80;

/// The fields of a request that only tune the answer. Providers give others all kinds of powers.
const SETTINGS: &[&str] = &[
    "access_programs",
    "client_metadata",
    "context_management",
    "include",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning",
    "request_country",
    "safety_identifier",
    "service_tier",
    "store",
    "stream",
    "stream_options",
    "temperature",
    "text",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
];

#[derive(Debug, PartialEq)]
pub(super) struct Refused {
    pub what: String,
    pub flag: Option<&'static str>,
}

pub(super) fn check(body: &[u8], web_search: bool) -> Result<(), Refused> {
    let rules = Rules { web_search, refused: Cell::new(None) };
    let malformed = || Refused { what: "a request that is not a JSON object".into(), flag: None };
    let text = str::from_utf8(body).map_err(|_| malformed())?;
    let mut json = serde_json::Deserializer::from_str(text);
    let walked = Walk { rules: &rules, place: Place::Request }.deserialize(&mut json);
    walked.and_then(|_| json.end()).map_err(|_| rules.refused.take().unwrap_or_else(malformed))
}

/// The start of a child's text, for a message.
pub(super) fn clip(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}

struct Rules {
    web_search: bool,
    refused: Cell<Option<Refused>>,
}

/// What a value is to the provider.
#[derive(Clone, Copy, PartialEq)]
enum Place<'a> {
    Request,
    /// The list of input items, or one of them.
    Item,
    /// Anything else within an item or a tool.
    Part,
    /// A list of tools, or one of them.
    Tool,
    ToolChoice,
    /// A string that the enclosing object is judged by.
    Word,
    /// Has to be inline data. Holds the field's name.
    Url(&'a str),
    /// Has to be `null` or `false`. Holds the field's name.
    Unset(&'a str),
    /// Means nothing to the provider, whatever it holds.
    Data,
}

impl Place<'_> {
    fn of_field(self, key: &str) -> Place<'_> {
        match (self, key) {
            (_, "tools") => Place::Tool,
            (Self::Request, "input") => Place::Item,
            (Self::Request, "tool_choice") => Place::ToolChoice,
            (_, "model") => Place::Word,
            // It may be a list of items too.
            (Self::Request, "instructions") => Place::Item,
            (Self::Request, _) if SETTINGS.contains(&key) => Place::Data,
            (Self::Request, _) => Place::Unset(key),
            (Self::Tool, "parameters" | "output_schema" | "format") => Place::Data,
            (Self::Item, "arguments" | "internal_chat_message_metadata_passthrough") => Place::Data,
            (Self::Item | Self::Tool | Self::ToolChoice, "type" | "execution" | "role") => {
                Place::Word
            }
            (_, "file_id" | "file_ids") => Place::Unset(key),
            _ if key.ends_with("_url") => Place::Url(key),
            _ => Place::Part,
        }
    }
}

/// The words of one object.
#[derive(Default)]
struct Words {
    kind: Option<String>,
    execution: Option<String>,
    role: Option<String>,
    model: Option<String>,
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    rules: &'a Rules,
    place: Place<'a>,
}

impl Walk<'_> {
    fn refuse<T, E: de::Error>(self, what: String, flag: Option<&'static str>) -> Result<T, E> {
        self.rules.refused.set(Some(Refused { what, flag }));
        Err(E::custom("refused"))
    }

    fn web_search<E: de::Error>(self, what: String) -> Result<(), E> {
        if self.rules.web_search { Ok(()) } else { self.refuse(what, Some("--web-search")) }
    }

    /// Refuses a value that cannot stand at this place.
    fn misfit<T, E: de::Error>(self) -> Result<T, E> {
        match self.place {
            Place::Url(key) => self.refuse(format!("`{key}` that the provider would fetch"), None),
            Place::Unset(key) => self.refuse(format!("the field `{key}`"), None),
            Place::Request => Err(E::custom("not an object")),
            _ => self.refuse("a tool or an item of an unknown shape".into(), None),
        }
    }

    fn scalar<E: de::Error>(self) -> Result<Option<String>, E> {
        if self.place == Place::Part { Ok(None) } else { self.misfit() }
    }

    fn judge<E: de::Error>(self, words: &Words) -> Result<(), E> {
        if let Some(model) = words.model.as_deref().filter(|model| searches_unasked(model)) {
            self.web_search(format!("the web-searching model `{}`", clip(model)))?;
        }
        let kind = words.kind.as_deref().unwrap_or_default();
        match (self.place, kind) {
            (Place::Tool | Place::ToolChoice, _) => self.judge_tool(kind, words),
            // An item with nothing but an id is a reference too.
            (Place::Item, "") if words.role.is_some() => Ok(()),
            (Place::Item, _) if kind.is_empty() || kind.eq_ignore_ascii_case("item_reference") => {
                self.refuse("a reference to a stored item".into(), None)
            }
            _ => Ok(()),
        }
    }

    fn judge_tool<E: de::Error>(self, kind: &str, words: &Words) -> Result<(), E> {
        let what = || format!("the provider-side tool `{}`", clip(kind));
        match kind {
            "function" | "custom" | "namespace" => Ok(()),
            "tool_search" if words.execution.as_deref() == Some("client") => Ok(()),
            "allowed_tools" if self.place == Place::ToolChoice => Ok(()),
            _ if kind.starts_with("web_search") => self.web_search(what()),
            _ => self.refuse(what(), None),
        }
    }
}

/// Whether a model goes to the web without being given a tool for it.
fn searches_unasked(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    [":online", "-search", "deep-research", "sonar"].iter().any(|mark| model.contains(mark))
}

/// Each visit gives the string, at a [`Place::Word`].
impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = Option<String>;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        match self.place {
            Place::Data => json.deserialize_ignored_any(IgnoredAny).map(|_| None),
            _ => json.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        if self.place == Place::Request { self.misfit() } else { Ok(None) }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        if matches!(self.place, Place::Unset(_)) && !value { Ok(None) } else { self.scalar() }
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        self.scalar()
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        match self.place {
            Place::Word => Ok(Some(text.to_owned())),
            Place::Url(_) if text.starts_with("data:") => Ok(None),
            Place::ToolChoice if matches!(text, "auto" | "none" | "required") => Ok(None),
            Place::Item => Ok(None),
            _ => self.scalar(),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        if !matches!(self.place, Place::Item | Place::Part | Place::Tool) {
            return self.misfit();
        }
        while list.next_element_seed(self)?.is_some() {}
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        if matches!(self.place, Place::Word | Place::Url(_) | Place::Unset(_)) {
            return self.misfit();
        }
        let (mut keys, mut words) = (Vec::new(), Words::default());
        while let Some(mut key) = object.next_key::<String>()? {
            // Some parsers match keys in any letter case, Unicode's included.
            key.make_ascii_lowercase();
            let is_plain =
                key.len() <= MAX_KEY_BYTES && key.bytes().all(|it| it.is_ascii_graphic());
            if !is_plain || keys.len() == MAX_KEYS || keys.contains(&key) {
                return self.refuse(format!("the odd or repeated key `{}`", clip(&key)), None);
            }
            let field = Walk { rules: self.rules, place: self.place.of_field(&key) };
            let word = object.next_value_seed(field)?;
            match key.as_str() {
                "type" => words.kind = word,
                "execution" => words.execution = word,
                "role" => words.role = word,
                "model" => words.model = word,
                _ => {}
            }
            keys.push(key);
        }
        self.judge(&words).map(|()| None)
    }
}

#[cfg(test)]
mod tests;
