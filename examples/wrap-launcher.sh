#!/bin/bash
# An existing launcher, unchanged, under `wrap`: each Codex that it starts is a jailed child.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

cat >"$demo/project/launcher.sh" <<'END'
#!/bin/bash
codex exec --dangerously-bypass-approvals-and-sandbox "Fix add.
RUN: sed -i 's/ - / + /' src/add.sh" 2> >(grep '^subjail' >&2) &
codex exec --sandbox workspace-write "Fix greet.
RUN: sed -i s/Helo/Hello/ src/greet.sh" 2>/dev/null &
wait
./test.sh add greet
END

step "The launcher sees its children's work, and the bypass flag is lowered"
subjail wrap -w -- bash launcher.sh

step "There is one diff to review"
subjail diff | cat
subjail apply
