#!/bin/bash
# An audit from a table: one read-only agent for each row, with answers that fit a schema.
# shellcheck source=examples/demo-setup.sh
source "$(dirname "$0")/demo-setup.sh"

cat >"$demo/files.csv" <<'END'
function,path
add,src/add.sh
double,src/double.sh
greet,src/greet.sh
END
cat >"$demo/verdict.json" <<'END'
{"type": "object", "additionalProperties": false, "required": ["file", "test"],
 "properties": {"file": {"type": "string"}, "test": {"type": "string"}}}
END

audit() {
    subjail batch "$demo/files.csv" --out "$demo/audit.csv" --id-column function \
        --output-schema "$demo/verdict.json" --instruction 'Audit {function} in {path}.
RUN: ./test.sh {function}
SAY: {"file": "{path}", "test": "{{output}}"}'
}

step "Audit each row"
audit
cat "$demo/audit.csv"

step "The same command again repeats no row"
audit
