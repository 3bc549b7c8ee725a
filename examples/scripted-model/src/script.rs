//! Turns the script's next steps into one answer.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::HeaderName;
use hyper::{HeaderMap, StatusCode};
use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::conversation::Conversation;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(output|turns|first)\}").unwrap());

/// One request, and the form that its answer takes.
pub trait Api: Send + Sync {
    /// `None` if the request is not of this API.
    fn conversation(&self) -> Option<Conversation>;

    /// The item that answers the request whatever the script says.
    fn unscripted(&self, conversation: &Conversation) -> Option<Value>;

    /// `None` if the agent has no tool for `action`.
    fn item(&self, step: usize, action: Action) -> Option<Value>;

    /// The first event of a stream.
    fn opening(&self, id: &str) -> Value;

    /// The events that deliver an item.
    fn events(&self, index: usize, item: &Value) -> Vec<Value>;

    fn closing(&self, id: &str, items: &[Value]) -> Vec<Value>;

    fn failure(&self, id: &str, code: &str) -> Value;

    /// The whole answer, if the request asks for no stream.
    fn unstreamed(&self, _id: &str, _items: &[Value]) -> Option<Value> {
        None
    }
}

pub enum Action<'a> {
    Note(&'a str),
    /// `None` when the script runs out.
    Say(Option<&'a str>),
    Run(&'a str),
    Patch(&'a str),
    Js(&'a str),
    Call(&'a str, Value),
}

#[derive(Default)]
pub struct Answer {
    pub headers: HeaderMap,
    pub parts: Vec<Part>,
    pub ending: Ending,
}

pub enum Part {
    Item(Value),
    Sleep(Duration),
    Hold(String),
}

#[derive(Default)]
pub enum Ending {
    #[default]
    Completed,
    Failed(String),
    Cut,
    /// No stream at all, but this status and body.
    Http(StatusCode, String),
}

pub fn has_steps(text: &str) -> bool {
    let is_verb = |word: &str| word.len() > 1 && word.bytes().all(|it| it.is_ascii_uppercase());
    text.lines().filter_map(|line| line.trim_start().split_once(':')).any(|(word, _)| is_verb(word))
}

/// Takes the steps after the last finished one, up to the first that the agent must respond to.
pub fn next_answer(api: &dyn Api) -> Result<Answer, Box<dyn Error>> {
    let conversation = api.conversation().ok_or("the body is not a model request in plain JSON")?;
    let mut answer = Answer::default();
    if let Some(item) = api.unscripted(&conversation) {
        return Ok(answer.ending_with(Part::Item(item)));
    }
    let item = |step, action: Action| {
        api.item(step, action).map(Part::Item).ok_or("this agent has no tool for that step")
    };
    let script = conversation.prompts.last().map_or("", String::as_str);
    let finished = conversation.last_result.as_ref().map_or(0, |result| result.step + 1);
    for (step, line) in script.lines().enumerate().skip(finished) {
        let Some((verb, text)) = line.split_once(':') else { continue };
        let text = text.trim_start();
        let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
        match verb.trim_start() {
            "NOTE" => answer.parts.push(item(step, Action::Note(text))?),
            "SLEEP" => answer.parts.push(Part::Sleep(Duration::try_from_secs_f64(text.parse()?)?)),
            "HOLD" => answer.parts.push(Part::Hold(text.into())),
            "HEADER" => {
                let name: HeaderName = first_word.trim_end_matches(':').parse()?;
                answer.headers.append(name, rest.parse()?);
            }
            "RUN" => return Ok(answer.ending_with(item(step, Action::Run(text))?)),
            "PATCH" => return Ok(answer.ending_with(item(step, Action::Patch(text))?)),
            "JS" => return Ok(answer.ending_with(item(step, Action::Js(text))?)),
            "CALL" => {
                let arguments = serde_json::from_str(if rest.is_empty() { "{}" } else { rest })?;
                return Ok(answer.ending_with(item(step, Action::Call(first_word, arguments))?));
            }
            "SAY" => {
                let text = fill_in(text, &conversation);
                return Ok(answer.ending_with(item(step, Action::Say(Some(&text)))?));
            }
            "HTTP" => {
                return Ok(Answer {
                    ending: Ending::Http(first_word.parse()?, rest.into()),
                    ..answer
                });
            }
            "FAIL" => return Ok(Answer { ending: Ending::Failed(text.into()), ..answer }),
            "CUT" => return Ok(Answer { ending: Ending::Cut, ..answer }),
            _ => {}
        }
    }
    Ok(answer.ending_with(item(0, Action::Say(None))?))
}

impl Answer {
    fn ending_with(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

fn fill_in(text: &str, conversation: &Conversation) -> String {
    let value = |found: &Captures| match &found[1] {
        "output" => conversation.last_result.as_ref().map(|result| result.output.trim().into()),
        "turns" => Some(conversation.prompts.len().to_string()),
        _ => conversation.prompts.first().cloned(),
    };
    PLACEHOLDER.replace_all(text, |found: &Captures| value(found).unwrap_or_default()).into_owned()
}
