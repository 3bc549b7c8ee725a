"""The command's flags, and the main fields of its JSON. `docs/schemas` describes every field."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, NotRequired, TypedDict

Path = str | PathLike[str]


class Options(TypedDict, total=False):
    """The flags of a launch, with `_` for `-`. A sequence repeats its flag."""

    sandbox: Literal["read-only", "workspace-write", "full"]
    cd: Path
    name: str
    from_: Sequence[str]
    profile: str
    parent: Sequence[str]
    scratch: bool
    snapshot: bool
    read: Sequence[Path]
    write: Sequence[Path]
    hide: Sequence[Path]
    only: Sequence[Path]
    protect: Sequence[Path]
    env: Sequence[str]
    allow_agent: Sequence[str]
    net: Literal["on", "off"]
    allow_host: Sequence[str]
    host_port: Sequence[int]
    publish: Sequence[int | str]
    secret: Sequence[str]
    web_search: bool
    timeout: float | str
    memory: int | str
    processes: int
    disk: int | str
    cpu_time: float | str
    max_output: int | str
    max_tokens: int
    max_turns: int
    max_depth: int
    max_children: int


class Change(TypedDict):
    path: str
    kind: Literal["added", "modified", "deleted", "renamed"]
    sensitive: bool


class Denial(TypedDict):
    kind: str
    target: str
    flag: str | None


class Report(TypedDict):
    """What a run did."""

    id: str
    name: str | None
    outcome: str | None
    exit_code: int | None
    state: str
    changes: list[Change]
    denials: list[Denial]
    notices: list[str]
    usage: dict[str, Any]
    policy: dict[str, Any]


class TaskResult(TypedDict):
    """What came of an agent's task. All its text comes from the agent."""

    task: str
    success: bool
    SESSION_ID: str | None
    final_message: str
    error: NotRequired[str]
    output: NotRequired[Any]
    verification: NotRequired[dict[str, Any]]
    tokens: dict[str, int]
    run: Report | None
