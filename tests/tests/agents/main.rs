//! Agents as children: their turns, the gateway, fan-outs and `wrap`.

mod agent_examples;
mod background;
mod batch;
mod batch_tables;
mod chat;
mod claude;
mod claude_wrap;
mod codex_fanout;
mod codex_fidelity;
mod codex_roles;
mod codex_run;
mod differential;
mod each_agent;
mod gateway;
mod gateway_providers;
mod grant;
mod main_job;
mod openai;
mod real_projects;
mod scripted_model;
mod wrap;
mod wrap_commits;
