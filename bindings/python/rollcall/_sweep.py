"""What a sweep is given, and how it has ended."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Union

from ._errors import UsageError

Word = Union[str, bytes, int, float, "os.PathLike[str]"]


@dataclass(frozen=True)
class SweepPlan:
    """The arguments of `Cluster.each`, as the native module takes them."""

    command: list[str]
    lists: list[list[str]]
    jobs: int | None
    logs: str | None
    resume: bool
    time_limit: float | None
    retries: int
    retry_on: list[int]
    env: list[tuple[str, str]]
    chdir: str | None


def as_text(word: Word) -> str:
    return str(word) if isinstance(word, (int, float)) else os.fsdecode(word)


def as_words(name: str, words: Iterable[Word]) -> list[str]:
    # A text is iterable too, and would give a word for each letter.
    if isinstance(words, (str, bytes)):
        raise UsageError(f"{name}: expected a list, such as [{words!r}]")
    try:
        return [as_text(word) for word in words]
    except TypeError as error:
        raise UsageError(f"{name}: {error}") from None


@dataclass(frozen=True)
class TaskFailure:
    """The last attempt of a task that has failed. The fields are those of `tasks.jsonl`."""

    task: int
    values: tuple[str, ...]
    node: str
    outcome: str
    code: int | None
    reason: str
    seconds: float


@dataclass(frozen=True)
class SetAside:
    """A node that a sweep has stopped using, or those of its cards that `gpus` names."""

    node: str
    gpus: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class SweepReport:
    """How a sweep has ended.

    `exit_code` is that of `rollcall each`. `skipped` counts the tasks that had succeeded before the sweep was resumed.
    `failures` has up to 1,000 of the `failed` tasks.
    """

    exit_code: int
    succeeded: int
    failed: int
    skipped: int
    failures: tuple[TaskFailure, ...]
    set_aside: tuple[SetAside, ...]


def parse_report(text: str) -> SweepReport:
    """Reads what the native module's `report_json` writes."""
    report = json.loads(text)
    failures = tuple(TaskFailure(**{**item, "values": tuple(item["values"])}) for item in report.pop("failures"))
    set_aside = tuple(SetAside(**{**item, "gpus": tuple(item["gpus"])}) for item in report.pop("set_aside"))
    return SweepReport(failures=failures, set_aside=set_aside, **report)
