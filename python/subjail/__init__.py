"""Runs agents and other commands in a rootless Linux jail, and reviews and applies their changes.

Each function calls the `subjail` command, which makes every decision of policy.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, Self, Unpack

from ._types import Change, Denial, Options, Path, Report, TaskResult

__all__ = [
    "Change",
    "Denial",
    "Error",
    "Finished",
    "Jail",
    "Options",
    "Report",
    "TaskResult",
    "agents",
    "apply",
    "diff",
    "discard",
    "open",
    "run",
    "show",
]


class Error(Exception):
    """subjail refused or failed. The message names the cause and the fix."""

    def __init__(self, process: subprocess.CompletedProcess[str]) -> None:
        super().__init__(process.stderr.strip())
        #: 1 if changes were held back, as for a conflict, and 125 for a refusal.
        self.status = process.returncode


@dataclass(frozen=True)
class Finished:
    """A command that ran, whatever its status."""

    status: int
    stdout: str
    stderr: str
    report: Report


def run(command: Sequence[Path], *, input: str = "", **options: Unpack[Options]) -> Finished:
    """Runs `command` in a jail of its own, to its end."""
    with tempfile.NamedTemporaryFile("rb") as file:
        flags = _flags({**options, "report": file.name})
        process = _call(["run", *flags, "--", *_words(command)], input)
        report = file.read()
    if not report:
        raise Error(process)
    return Finished(process.returncode, process.stdout, process.stderr, json.loads(report))


@dataclass(frozen=True)
class Jail:
    """A jail that stays. Leaving a `with` block stops it, and keeps its changes."""

    id: str

    def exec(self, command: Sequence[Path], *, input: str = "") -> subprocess.CompletedProcess[str]:
        """Runs `command` in the jail. If subjail could not, the status is 125."""
        return _call(["exec", self.id, "--", *_words(command)], input)

    def stop(self) -> None:
        _output(["stop", self.id])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def open(**options: Unpack[Options]) -> Jail:
    """Opens a jail that keeps its files and processes between commands."""
    return Jail(_output(["open", *_flags(options)]).strip())


def agents(
    tasks: Sequence[str],
    *,
    agent: str = "codex",
    role: str | None = None,
    model: str | None = None,
    verify: str | None = None,
    parallel: int | None = None,
    resume: str | None = None,
    **options: Unpack[Options],
) -> list[TaskResult]:
    """Gives each task to an agent in a jail of its own. A task that fails is a result too.

    `verify` is a shell command that each one's work must pass. `resume` names a session to go on
    with.
    """
    shared = {"with": agent, "model": model, "verify": verify, "parallel": parallel}
    each = {"task": _words(tasks), "agent": [role] * len(tasks), "session": resume}
    flags = _flags({**options, **shared, **each})
    process = _call(["agent", "resume" if resume else "run", *flags])
    if process.returncode not in (0, 1):
        raise Error(process)
    results: list[TaskResult] = json.loads(process.stdout)["results"]
    return results


def show(run: str) -> Report:
    """The report of a run, given its id or name."""
    report: Report = json.loads(_output(["show", "--json", _name(run)]))
    return report


def diff(run: str, *more: str) -> str:
    """The runs' changes, as a patch for `git apply`."""
    return _output(["diff", *map(_name, (run, *more))])


def apply(
    run: str,
    *more: str,
    verify: str | None = None,
    branch: str | None = None,
    message: str | None = None,
    allow_sensitive: bool = False,
) -> dict[str, Any]:
    """Merges the runs' changes into the workspace, or onto a new `branch`.

    If they are held back, nothing is written and `Error` is raised.
    """
    named = {"verify": verify, "branch": branch, "message": message}
    flags = _flags({**named, "allow_sensitive": allow_sensitive, "json": True})
    applied: dict[str, Any] = json.loads(_output(["apply", *flags, *map(_name, (run, *more))]))
    return applied


def discard(run: str, *more: str) -> None:
    """Deletes the runs' changes for good."""
    _output(["discard", *map(_name, (run, *more))])


@cache
def _binary() -> str:
    """The one that came with this package, whether or not its folder is on `PATH`."""
    installed = metadata.distributions(name="subjail")
    files = (file for package in installed for file in package.files or [])
    return next((str(file.locate()) for file in files if file.name == "subjail"), "subjail")


def _flags(options: Mapping[str, object]) -> list[str]:
    flags = []
    for key, value in options.items():
        flag = "--" + key.rstrip("_").replace("_", "-")
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is True:
                flags.append(flag)
            elif item is not None and item is not False:
                # With `=`, a value that starts with a dash stays a value.
                flags.append(f"{flag}={item}")
    return flags


def _words(words: Sequence[Path]) -> list[str]:
    if isinstance(words, str):
        raise TypeError(f"give a list, such as {[words]!r}, and not one string")
    return [os.fspath(word) for word in words]


def _name(run: str) -> str:
    if run.startswith("-"):
        raise ValueError(f"{run!r} is not the name or id of a run")
    return run


def _call(arguments: list[str], input: str = "") -> subprocess.CompletedProcess[str]:
    # Python's text mode would turn the CRLF of a patch into LF.
    sent = input.encode(errors="surrogateescape")
    done = subprocess.run([_binary(), *arguments], input=sent, capture_output=True, check=False)
    stdout, stderr = (it.decode(errors="surrogateescape") for it in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)


def _output(arguments: list[str]) -> str:
    process = _call(arguments)
    if process.returncode != 0:
        raise Error(process)
    return process.stdout
