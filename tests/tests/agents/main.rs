//! Agents as children: their turns, the gateway, fan-outs and `wrap`.

mod agent_examples;
mod background;
mod batch;
mod batch_tables;
mod codex_fanout;
mod codex_resume;
mod codex_roles;
mod codex_run;
mod gateway;
mod gateway_providers;
mod grant;
mod main_job;
mod scripted_model;
mod wrap;
mod wrap_commits;
