#!/bin/bash
# Scratch experiments: try a risky edit, build on it, keep what worked, and take it back.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

step "A reckless idea costs nothing"
subjail run -w --discard -- sh -c 'rm -r src; ./test.sh' || true

step "A better one, and a second on top of it"
subjail run -w --name add -- sh -c "sed -i 's/ - / + /' src/add.sh; ./test.sh add"
subjail run -w --name both --from add -- sh -c "sed -i 's/3/2/' src/double.sh; ./test.sh add double"
subjail list

step "Keep the second, if its tests pass on the result"
subjail apply both --verify './test.sh add double'
git status --short

step "Change your mind"
subjail undo
git diff --exit-code && echo "as it was"
