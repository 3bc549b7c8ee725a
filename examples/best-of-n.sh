#!/bin/bash
# Best of N: three agents try one task, and the smallest change that passes the test is applied.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

step "Three attempts, each verified in a fresh jail"
# The exit status is 1, because one attempt fails.
subjail codex run -w --verify './test.sh add' \
    --name wrong -t "Fix add.
RUN: sed -i 's/ - / * /' src/add.sh" \
    --name sprawling -t "Fix add.
RUN: sed -i 's/ - / + /' src/add.sh && echo 'add was fixed' >NOTES && echo 1 >VERSION" \
    --name small -t "Fix add.
RUN: sed -i 's/ - / + /' src/add.sh" >"$demo/results.json" || true

best=$(jq -r '[.results[] | select(.success)] | min_by(.run.changes | length) | .name' "$demo/results.json")
step "The best is: $best"
subjail apply "$best"
jq -r --arg best "$best" '.results[].name | select(. != $best)' "$demo/results.json" | xargs subjail discard
./test.sh add
