//! One suite of behaviour, which every agent has to pass.

#![expect(clippy::duplicate_mod, reason = "each file is compiled once for each agent")]

struct Agent {
    name: &'static str,
    /// Two models that it knows.
    models: [&'static str; 2],
    /// The user's own instructions and skills, below the home.
    instructions: &'static str,
    skills: &'static str,
    /// The project's instructions.
    project_instructions: &'static str,
    /// A step that makes `b.txt` with its own tool for edits.
    edit: &'static str,
    /// Where a request has the reasoning effort.
    effort: &'static str,
    /// The file and text of a read-only role `reviewer` that is told `BE-STRICT`.
    role: (&'static str, &'static str),
}

#[path = "."]
mod codex {
    mod interfaces;
    mod resume;
    mod turn;

    const AGENT: super::Agent = super::Agent {
        name: "codex",
        models: ["gpt-5.5", "gpt-6.3-astra"],
        instructions: "~/.codex/AGENTS.md",
        skills: "~/.codex/skills",
        project_instructions: "AGENTS.md",
        edit: r"PATCH: *** Add File: b.txt\n+b",
        effort: "/reasoning/effort",
        role: (
            ".codex/agents/any-name.toml",
            "name = 'reviewer'\nsandbox_mode = 'read-only'\ndeveloper_instructions = 'BE-STRICT'",
        ),
    };
}

#[path = "."]
mod claude {
    mod interfaces;
    mod resume;
    mod turn;

    const AGENT: super::Agent = super::Agent {
        name: "claude",
        models: ["claude-opus-4-6", "claude-sonnet-4-6"],
        instructions: "~/.claude/CLAUDE.md",
        skills: "~/.claude/skills",
        project_instructions: "CLAUDE.md",
        edit: r#"CALL: Write {"file_path": "/home/tester/project/b.txt", "content": "b\n"}"#,
        effort: "/output_config/effort",
        role: (
            ".claude/agents/any-name.md",
            "---\nname: reviewer\ndescription: Reviews\ntools: Read, Bash\n---\nBE-STRICT",
        ),
    };
}
