//! Turns the script's next steps into one answer.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::HeaderName;
use hyper::{HeaderMap, StatusCode};
use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::conversation::Conversation;
use crate::items;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(output|turns|first)\}").unwrap());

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

/// Takes the steps after the last finished one, up to the first that Codex must respond to.
pub fn next_answer(conversation: &Conversation) -> Result<Answer, Box<dyn Error>> {
    let mut answer = Answer::default();
    if let Some(call) = conversation.last_result.as_ref().and_then(items::wait_call) {
        return Ok(answer.ending_with(call));
    }
    let script = conversation.prompts.last().map_or("", String::as_str);
    let finished = conversation.last_result.as_ref().map_or(0, |result| result.step + 1);
    for (step, line) in script.lines().enumerate().skip(finished) {
        let Some((verb, text)) = line.split_once(':') else { continue };
        let text = text.trim_start();
        let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
        match verb.trim_start() {
            "NOTE" => answer.parts.push(Part::Item(items::message("commentary", text))),
            "SLEEP" => answer.parts.push(Part::Sleep(Duration::try_from_secs_f64(text.parse()?)?)),
            "HOLD" => answer.parts.push(Part::Hold(text.into())),
            "HEADER" => {
                let name: HeaderName = first_word.trim_end_matches(':').parse()?;
                answer.headers.append(name, rest.parse()?);
            }
            "RUN" => return Ok(answer.ending_with(items::shell_call(step, text, conversation))),
            "PATCH" => return Ok(answer.ending_with(items::patch_call(step, text, conversation))),
            "JS" => return Ok(answer.ending_with(items::text_call(step, "exec", text))),
            "CALL" => {
                let arguments = serde_json::from_str(if rest.is_empty() { "{}" } else { rest })?;
                return Ok(answer.ending_with(items::function_call(step, first_word, &arguments)));
            }
            "SAY" => return Ok(answer.saying(&fill_in(text, conversation))),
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
    let value =
        conversation.output_schema().map(|schema| items::smallest_value(schema).to_string());
    Ok(answer.saying(value.as_deref().unwrap_or("done")))
}

impl Answer {
    fn ending_with(mut self, item: Value) -> Self {
        self.parts.push(Part::Item(item));
        self
    }

    fn saying(self, text: &str) -> Self {
        self.ending_with(items::message("final_answer", text))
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
