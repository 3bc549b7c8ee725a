"""Fixes two failing tests with an agent each, tries the merged result, and makes a branch of it.

Run it in a project. The scripted model acts out the RUN: lines; a real one needs only the first.
"""

import subjail

results = subjail.agents(
    [
        "Fix add.\nRUN: sed -i 's/ - / + /' src/add.sh",
        "Fix double.\nRUN: sed -i 's/3/2/' src/double.sh",
    ],
    sandbox="workspace-write",
)
runs = [result["run"]["id"] for result in results if result["success"] and result["run"]]
print(subjail.diff(*runs))

with subjail.open(sandbox="workspace-write", from_=runs) as jail:
    print(jail.exec(["./test.sh", "add", "double"]).stdout)
subjail.discard(jail.id)

subjail.apply(*runs, branch="fixes", message="Fix add and double")
