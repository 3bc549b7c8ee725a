#!/bin/bash
# Three agents fix three bugs in one repository at once, and their work is merged.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

step "Each agent's work must parse, alone and merged, before any of it is applied"
subjail codex run -w --text --verify 'cat src/*.sh | sh -n' --apply \
    --name add -t "Fix add.
RUN: sed -i 's/ - / + /' src/add.sh
SAY: add now adds." \
    --name double -t "Fix double.
RUN: sed -i 's/3/2/' src/double.sh
SAY: double no longer triples." \
    --name greet -t "Fix greet.
RUN: sed -i 's/Helo/Hello/' src/greet.sh
SAY: greet is spelt right."

step "All three fixes are in the project"
git --no-pager diff --stat
./test.sh
