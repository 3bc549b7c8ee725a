# shellcheck shell=bash
# Sourced by the agent examples. It leaves the shell in a throwaway repository, with the real Codex
# CLI pointed at the scripted model. No account is needed, and your own Codex set-up is not read.
#
# The scripted model acts out the RUN: and SAY: lines of a task. A real one needs only the first line.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if ! command -v subjail >/dev/null || ! command -v scripted-model >/dev/null; then
    cargo build --manifest-path "$checkout/Cargo.toml" --workspace
    PATH=$(realpath "${CARGO_TARGET_DIR:-$checkout/target}")/debug:$PATH
fi
if ! command -v codex >/dev/null; then
    if [[ ! -x $checkout/target/codex/node_modules/.bin/codex ]]; then
        pinned=$(sed -n 's|.*"@openai/codex": "\(.*\)".*|\1|p' "$checkout/tests/tools/package.json")
        npm install --prefix "$checkout/target/codex" --no-audit --no-fund "@openai/codex@$pinned" >&2
    fi
    PATH=$checkout/target/codex/node_modules/.bin:$PATH
fi

# Ubuntu lets a program make a jail only with an AppArmor profile. This asks before it installs one.
if grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
    subjail doctor --fix >&2 || true
fi

demo=$(mktemp -d /var/tmp/subjail-demo.XXXXXX)
export CODEX_HOME=$demo/codex SUBJAIL_HOME=$demo/store
mkdir "$CODEX_HOME" "$demo/project"

exec 3< <(exec scripted-model --require-key made-up)
model=$!
trap 'kill "$model"; chmod -R u+rwX "$demo"; rm -rf "$demo"' EXIT
read -r port <&3
scripted-model "$port" --require-key made-up --print-config >"$CODEX_HOME/config.toml"

# Three functions, each with a bug, and a test for them.
cd "$demo/project"
mkdir src
echo "add() { echo \$((\$1 - \$2)); }" >src/add.sh
echo "double() { echo \$((\$1 * 3)); }" >src/double.sh
echo "greet() { echo \"Helo, \$1\"; }" >src/greet.sh
cat >test.sh <<'END'
#!/bin/sh
# Tests the named functions, or all of them.
for file in src/*.sh; do . "./$file"; done
for name in ${*:-add double greet}; do
    case $name in
        add) [ "$(add 2 3)" = 5 ] ;;
        double) [ "$(double 4)" = 8 ] ;;
        greet) [ "$(greet you)" = 'Hello, you' ] ;;
    esac || { echo "FAIL $name"; exit 1; }
    echo "ok $name"
done
END
chmod +x test.sh
git init -q
git add .
git -c user.name=Demo -c user.email=demo@example.test -c commit.gpgsign=false commit -q -m Start

step() { printf '\n# %s\n' "$*"; }
