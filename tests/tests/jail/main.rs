//! Ordinary use of a jail: commands, settings, terminals, tools and nesting.

mod delegation;
mod delegation_streams;
mod delegation_trees;
mod everyday_builds;
mod everyday_git;
mod everyday_places;
mod everyday_programs;
mod everyday_settings;
mod everyday_toolchains;
mod everyday_tools;
mod explain;
mod harness;
mod messages;
mod open;
mod python;
mod run;
mod settings;
mod terminal;
mod transcripts;
mod watchdog;
mod why_command;
