#!/bin/bash
# A pipeline: one agent explores, the next fixes what it found, and a third checks the fix.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

step "Explore, read-only"
culprit=$(subjail codex run --text --agent explorer -t "Name the file that breaks the test of double.
RUN: grep -l '^double' src/*.sh
SAY: {output}")
echo "$culprit"

step "Fix, with the task on stdin"
subjail codex run -w --text --agent worker --name fix -t - <<END
Fix the bug in $culprit.
RUN: sed -i s/3/2/ $culprit
SAY: Fixed $culprit.
END

step "Check, read-only, on top of the unapplied fix"
subjail codex run --text --agent explorer --from fix -t "Does the test of double pass now?
RUN: ./test.sh double
SAY: The test says: {output}"

step "Apply, if the test passes on the result"
subjail apply fix --verify './test.sh double'
./test.sh double
