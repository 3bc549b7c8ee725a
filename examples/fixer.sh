#!/bin/bash
# One Codex agent fixes a failing test in a jail. Its change is reviewed, then applied.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

step "The test fails"
./test.sh add || true

step "An agent fixes it, in a jail"
subjail codex run -w --text -t "Fix the failing test of add.
RUN: sed -i 's/ - / + /' src/add.sh && ./test.sh add
SAY: add subtracted. Its test now says: {output}"

step "The project is as it was"
./test.sh add || true

step "Review the change, and apply it"
subjail diff | cat
subjail apply
./test.sh add
