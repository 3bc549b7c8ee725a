//! What several tools say of a run or an agent.

use serde_json::{Value, json};
use subjail_base::{Change, LeftOut, Report};

use crate::mcp::agents::{AgentRecord, Status};
use crate::mcp::call::Call;

/// How many changes, denials or notices a result lists.
const MAX_LISTED: usize = 50;

/// Adds to `result` what a run changed, and what its jail kept from it.
pub(super) fn describe_run(result: &mut Value, report: &Report) {
    let Report { work, denials, notices, direct_writes, .. } = report;
    describe_changes(result, &work.changes);
    let mut put_if = |is_news: bool, key: &str, value: Value| {
        if is_news {
            result[key] = value;
        }
    };
    put_if(work.has_changes(), "changes_state", json!(work.state));
    put_if(work.ignored > 0, "ignored_changes", json!(work.ignored));
    put_if(!work.ignored_paths.is_empty(), "ignored_paths", json!(first(&work.ignored_paths)));
    put_if(
        work.has_failed_check(),
        "failed_check",
        json!(work.check.as_ref().map(|it| &it.command)),
    );
    put_if(!work.commits.is_empty(), "commits", json!(first(&work.commits)));
    put_if(work.left_out != LeftOut::default(), "left_out", json!(work.left_out));
    put_if(!denials.is_empty(), "denials", json!(first(denials)));
    put_if(!notices.is_empty(), "notices", json!(first(notices)));
    put_if(*direct_writes, "direct_writes", json!(true));
}

pub(super) fn first<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(MAX_LISTED)]
}

pub(super) fn describe_changes(result: &mut Value, changes: &[Change]) {
    result["changes"] = json!(first(changes));
    if let Some(more @ 1..) = changes.len().checked_sub(MAX_LISTED) {
        result["more_changes"] = format!("{more} more; get_diff with `stat` lists all").into();
    }
}

/// What came of an idle agent's turns.
pub(super) fn describe_result(call: &Call, agent: &AgentRecord, room: usize) -> Value {
    let mut result = agent.summary();
    let (last, earlier) = agent.answers.split_last().unzip();
    call.put_text(&mut result, "final_message", last.cloned().unwrap_or_default(), room);
    if let Some(earlier) = earlier.filter(|earlier| !earlier.is_empty()) {
        call.put_text(&mut result, "earlier_messages", earlier.join("\n\n"), room);
    }
    if agent.brief.output_schema.is_some() && agent.status == Status::Completed {
        // A shortened answer is no JSON, and is read in pages.
        let answer = result["final_message"].as_str().unwrap_or_default();
        result["output"] = serde_json::from_str(answer).unwrap_or_default();
    }
    if let Some(error) = &agent.error {
        call.put_text(&mut result, "error", error.clone(), room);
    }
    result["session"] = json!(agent.session);
    result["run"] = json!(agent.run);
    // A run that was discarded is gone.
    match agent.run.as_deref().and_then(|run| call.server.launcher.show(Some(run)).ok()) {
        Some(report) => describe_run(&mut result, &report),
        None => result["changes"] = json!([]),
    }
    result
}
