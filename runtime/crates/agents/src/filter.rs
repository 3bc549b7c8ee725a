//! Decides whether a model request may go to the provider.
//!
//! A provider acts outside the jail: it can run tools, fetch URLs and recall what the user stored.
//! The check is one pass that builds nothing, and the bytes that pass are the bytes that are sent.
//! So it refuses what two JSON parsers could read differently, such as a repeated key.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use subjail_base::Result;
use subjail_launcher::host::Host;
use subjail_launcher::settings::UserSettings;
use subjail_net::gateway::{Refused, Remedy, quote};

use crate::kind::Kind;

const MAX_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 128;

/// What the fields of one API's requests mean.
pub(crate) struct Grammar {
    pub kind: Kind,
    /// What the field `key` of an object at a place is.
    pub place_of: for<'a> fn(Place, &'a str) -> Place<'a>,
    /// Judges an object at a place, once all its fields have passed.
    pub judge: fn(Place, &Words) -> Judgement,
}

pub(crate) enum Judgement {
    Allowed,
    /// Allowed only with `--web-search`. Holds what it is.
    Searches(String),
    Refused(String),
}

pub(crate) struct Filter {
    pub grammar: &'static Grammar,
    /// Fields of a request that the grammar does not know, and the user admits.
    pub admitted: Vec<String>,
}

impl Filter {
    pub fn for_user(grammar: &'static Grammar, host: &Host) -> Result<Self> {
        let mut agents = UserSettings::load(host)?.agents;
        for name in agents.keys() {
            name.parse::<Kind>()
                .map_err(|it| it.hint(format!("correct `[agents.{name}]` in your config.toml")))?;
        }
        let settings = agents.remove(grammar.kind.name());
        Ok(Self { grammar, admitted: settings.unwrap_or_default().request_fields })
    }

    pub fn check(&self, body: &[u8], web_search: bool) -> Result<(), Refused> {
        let rules = Rules { filter: self, web_search, refused: Cell::new(None) };
        let what = "a request that is not a JSON object";
        let malformed = || Refused { what: what.into(), remedy: Remedy::None };
        let text = str::from_utf8(body).map_err(|_| malformed())?;
        let mut json = serde_json::Deserializer::from_str(text);
        let walked = Walk { rules: &rules, place: Place::Request }.deserialize(&mut json);
        walked.and_then(|_| json.end()).map_err(|_| rules.refused.take().unwrap_or_else(malformed))
    }
}

struct Rules<'a> {
    filter: &'a Filter,
    web_search: bool,
    refused: Cell<Option<Refused>>,
}

/// What a value is to the provider.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place<'a> {
    Request,
    /// The list of input items, or one of them.
    Item,
    /// Anything else within an item or a tool.
    Part,
    /// A list of tools, or one of them.
    Tool,
    ToolChoice,
    /// Says where a picture or a document comes from.
    Source,
    /// A string that the enclosing object is judged by.
    Word,
    /// Has to be inline data. Holds the field's name.
    Url(&'a str),
    /// Has to be `null` or `false`. Holds the field's name.
    Unset(&'a str),
    /// The same, for a field of the request that is not known, unless the user admits it.
    Unknown(&'a str),
    /// Means nothing to the provider, whatever it holds.
    Data,
}

/// The words of one object.
#[derive(Default)]
pub(crate) struct Words {
    pub kind: Option<String>,
    pub execution: Option<String>,
    pub role: Option<String>,
    model: Option<String>,
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    rules: &'a Rules<'a>,
    place: Place<'a>,
}

impl Walk<'_> {
    fn refuse<T, E: de::Error>(self, what: String, remedy: Remedy) -> Result<T, E> {
        self.rules.refused.set(Some(Refused { what, remedy }));
        Err(E::custom("refused"))
    }

    /// Refuses a value that cannot stand at this place.
    fn misfit<T, E: de::Error>(self) -> Result<T, E> {
        let what = match self.place {
            Place::Url(key) => format!("`{key}` that the provider would fetch"),
            Place::Unset(key) => format!("the field `{key}`"),
            Place::Unknown(key) => {
                let advice = format!(
                    "this version of subjail does not know it. Update subjail or, if the field \
                     gives the provider no power, add `request-fields = [\"{key}\"]` under \
                     `[agents.{}]` in ~/.config/subjail/config.toml",
                    self.rules.filter.grammar.kind
                );
                return self.refuse(format!("the field `{key}`"), Remedy::Advice(advice));
            }
            Place::Request => return Err(E::custom("not an object")),
            _ => "a tool or an item of an unknown shape".into(),
        };
        self.refuse(what, Remedy::None)
    }

    fn scalar<E: de::Error>(self) -> Result<Option<String>, E> {
        if self.place == Place::Part { Ok(None) } else { self.misfit() }
    }

    fn judge<E: de::Error>(self, words: &Words) -> Result<(), E> {
        let searching = words.model.as_deref().filter(|model| searches_unasked(model));
        let of_model = searching.map(|it| format!("the web-searching model `{}`", quote(it)));
        let of_object = (self.rules.filter.grammar.judge)(self.place, words);
        of_model.map(Judgement::Searches).into_iter().chain([of_object]).try_for_each(|it| match it
        {
            Judgement::Searches(what) if !self.rules.web_search => {
                self.refuse(what, Remedy::Flag("--web-search"))
            }
            Judgement::Refused(what) => self.refuse(what, Remedy::None),
            _ => Ok(()),
        })
    }

    fn place_of(self, key: &str) -> Place<'_> {
        let Filter { grammar, admitted } = self.rules.filter;
        match (grammar.place_of)(self.place, key) {
            Place::Unknown(_) if admitted.iter().any(|it| it.eq_ignore_ascii_case(key)) => {
                Place::Data
            }
            place => place,
        }
    }
}

/// Whether a model goes to the web without being given a tool for it.
fn searches_unasked(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    [":online", "-search", "deep-research", "sonar", "compound"]
        .iter()
        .any(|mark| model.contains(mark))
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
        if matches!(self.place, Place::Unset(_) | Place::Unknown(_)) && !value {
            Ok(None)
        } else {
            self.scalar()
        }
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
            Place::Item | Place::Source => Ok(None),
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
        if matches!(self.place, Place::Word | Place::Url(_) | Place::Unset(_) | Place::Unknown(_)) {
            return self.misfit();
        }
        let (mut keys, mut words) = (Vec::new(), Words::default());
        while let Some(mut key) = object.next_key::<String>()? {
            // Some parsers match keys in any letter case, Unicode's included.
            key.make_ascii_lowercase();
            let is_plain =
                key.len() <= MAX_KEY_BYTES && key.bytes().all(|it| it.is_ascii_graphic());
            if !is_plain || keys.len() == MAX_KEYS || keys.contains(&key) {
                return self
                    .refuse(format!("the odd or repeated key `{}`", quote(&key)), Remedy::None);
            }
            let field = Walk { rules: self.rules, place: self.place_of(&key) };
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
