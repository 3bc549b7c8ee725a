use std::sync::mpsc::{Receiver, channel};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::agent::Agent;
use crate::conversation::{
    Conversation, MAX_LINE_BYTES, MAX_MESSAGES_BYTES, MAX_QUESTIONS, is_session_id, read_line,
};

const SESSION: &str = "01a2d5d9-07af-72e0-9af0-1b507ad3968c";

fn notice(method: &str, mut params: Value) -> Value {
    params["threadId"] = SESSION.into();
    json!({"method": method, "params": params})
}

fn said(text: &str) -> Value {
    notice("item/completed", json!({"turnId": "t", "item": {"type": "agentMessage", "text": text}}))
}

/// The lines of a turn that goes well. The first four start it, and the last ends it.
fn good_turn() -> Vec<Value> {
    let command = json!({"type": "commandExecution", "command": "/bin/sh -c 'ls é'"});
    vec![
        json!({"id": 1, "result": {}}),
        json!({"id": 2, "result": {"thread": {"id": SESSION}}}),
        json!({"id": 3, "result": {}}),
        notice("turn/started", json!({"turn": {"id": "t", "status": "inProgress"}})),
        notice("item/started", json!({"turnId": "t", "item": command})),
        json!({"id": "q", "method": "item/tool/requestUserInput"}),
        said("done"),
        notice("turn/completed", json!({"turn": {"id": "t", "status": "completed"}})),
    ]
}

fn open() -> (Conversation, Receiver<String>) {
    let (outbox, sent) = channel();
    let opening = Opening { prompt: "task", images: &[], schema: None, agent: &Agent::default() };
    (
        Conversation::open(Kind::Codex, outbox, |it| Box::new(AppServerTurn::open(&opening, it))),
        sent,
    )
}

fn feed(conversation: &mut Conversation, mut stream: &[u8]) -> Vec<Event> {
    let (mut line, mut events) = (Vec::new(), Vec::new());
    while let length @ 1.. = read_line(&mut stream, &mut line).unwrap() {
        assert!(line.len() <= MAX_LINE_BYTES);
        events.extend(conversation.receive(&line, length));
    }
    events
}

fn stream(lines: &[Value]) -> Vec<u8> {
    lines.iter().flat_map(|line| format!("{line}\n").into_bytes()).collect()
}

#[test]
fn input_waits_for_the_turn_and_is_dropped_after_it() {
    let (mut conversation, sent) = open();
    conversation.give(Input::Interrupt);
    feed(&mut conversation, &stream(&good_turn()[..3]));
    assert!(!sent.try_iter().any(|line| line.contains("turn/interrupt")));
    feed(&mut conversation, &stream(&good_turn()[3..]));
    assert!(sent.try_iter().any(|line| line.contains("turn/interrupt")));

    let (taken, heard) = channel();
    conversation.give(Input::Steer("late".into(), taken));
    assert!(heard.recv().is_err());
}

#[test]
fn an_endless_line_or_flood_of_questions_fails_the_turn() {
    let questions = stream(&vec![json!({"id": 7, "method": "ask"}); MAX_QUESTIONS + 1]);
    for output in [vec![b'x'; MAX_LINE_BYTES + 1], questions] {
        let (mut conversation, _sent) = open();
        feed(&mut conversation, &output);
        assert!(matches!(conversation.transcript.ending, Some(Ending::Failed(_))));
    }
}

#[test]
fn kept_messages_are_bounded_and_the_last_is_whole() {
    let (mut conversation, _sent) = open();
    let long = "é".repeat(MAX_MESSAGES_BYTES / 3);
    feed(&mut conversation, &stream(&good_turn()[..4]));
    feed(&mut conversation, &stream(&[said(&long), said(&long), said("the end")]));
    assert!(conversation.transcript.messages.len() < MAX_MESSAGES_BYTES + 100);
    assert!(conversation.transcript.messages.ends_with("[the rest is left out]"));
    assert_eq!(conversation.transcript.last_message, "the end");
}

#[test]
fn a_thread_in_codexs_own_sandbox_or_past_the_gateway_gets_no_turn() {
    for (key, value) in [("sandbox", json!({"type": "readOnly"})), ("modelProvider", json!("own"))]
    {
        let (mut conversation, sent) = open();
        let mut lines = good_turn();
        lines[1]["result"][key] = value;
        feed(&mut conversation, &stream(&lines));
        assert!(matches!(conversation.transcript.ending, Some(Ending::Failed(_))));
        assert!(!sent.try_iter().any(|line| line.contains("turn/start")));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), cases: 500, ..Config::default() })]

    #[test]
    fn noise_between_lines_changes_nothing(noise in prop::collection::vec(any::<Vec<u8>>(), 8)) {
        let (mut conversation, _sent) = open();
        let mut output = Vec::new();
        for (noise, line) in noise.into_iter().zip(good_turn()) {
            output.extend([noise, b"\n".to_vec(), stream(&[line])].concat());
        }
        let events = feed(&mut conversation, &output);
        prop_assert_eq!(&events[1], &Event::Command { command: "ls é".into() });
        prop_assert_eq!(conversation.transcript.ending, Some(Ending::Completed));
        prop_assert_eq!(conversation.transcript.messages, "done");
    }

    #[test]
    fn a_mangled_stream_yields_only_sound_requests_and_no_false_success(
        order in prop::collection::vec(0..8usize, 0..12),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
    ) {
        let turn = good_turn();
        let mut lines = turn[..4].to_vec();
        lines.extend(order.iter().map(|&index| turn[index].clone()));
        let mut output = stream(&lines);
        for (at, byte) in edits {
            *at.get_mut(&mut output) = byte;
        }
        let (mut conversation, sent) = open();
        feed(&mut conversation, &output);
        prop_assert!(conversation.transcript.ending != Some(Ending::Completed) || order.contains(&7));
        prop_assert!(conversation.transcript.session.as_deref().is_none_or(is_session_id));
        for line in sent.try_iter() {
            prop_assert!(serde_json::from_str::<Value>(&line).is_ok() && line.lines().count() == 1);
        }
    }
}
