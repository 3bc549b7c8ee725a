#!/bin/bash
# Three roles review a repository. Their role files say read-only, and the kernel enforces it.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

mkdir -p .codex/agents
role() {
    cat >".codex/agents/$1.toml" <<END
name = "$1"
description = "Reviews $1"
developer_instructions = "$2"
sandbox_mode = "read-only"
END
}
role logic "Look for wrong results."
role spelling "Look for misspelt words."
role tests "Run the tests, and say which fail."

step "The tasks may write, but their roles may not"
subjail codex run -w --text \
    --agent logic -t "Review src/.
RUN: grep -n ' - ' src/*.sh
SAY: logic: this subtracts: {output}" \
    --agent spelling -t "Review src/.
RUN: sed -i s/Helo/Hello/ src/greet.sh 2>/dev/null || echo 'the jail refused'
SAY: spelling: greet says Helo. I tried to correct it, and {output}." \
    --agent tests -t "Review the tests.
RUN: ./test.sh
SAY: tests: {output}"

step "No run has changes"
subjail list
