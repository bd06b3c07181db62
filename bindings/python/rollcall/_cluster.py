"""A cluster and its claims."""

from __future__ import annotations

import json
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from . import _native
from ._errors import UsageError
from ._sweep import SweepPlan, SweepReport, Word, as_text, as_words, parse_report
from ._values import Node, Placement, Request, parse_node

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
elif TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _request_json(request: Request) -> str:
    # Each value is tried alone first, so that the error can name its key.
    for key, value in request.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise UsageError(f"{key}: {value!r} is no number, text or list of texts") from None
    return json.dumps(request)


class Claim:
    """A placement that no other caller gets.

    The claim is renewed until it is released, its `with` block ends, or nothing refers to it. It ends at most a minute
    after this process does.
    """

    def __init__(self, native: _native.Claim, id: str, placement: _native.Placement) -> None:
        self._native = native
        self._release = weakref.finalize(self, native.release)
        self.id: str = id
        self.placement: Placement = Placement(placement)

    @property
    def is_held(self) -> bool:
        """Whether the claim still holds.

        It does not once it is released or a renewal has found it gone, nor while no renewal has succeeded for a minute.
        """
        return self._native.is_held()

    def release(self) -> None:
        """Ends the claim. Calling this again does nothing."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"Claim({self.id!r}, {self.placement!r})"


class Cluster:
    """A set of nodes, and the way to ask them. Threads can share it; a forked process must open its own.

    `nodes` is a node set such as "n[01-16]" or "ssh://gpu[1-4]", a service's URL, or "" for no node yet. None is the
    nodes that the command `rollcall` would ask. With `live` it stays connected to them, and each call answers at once.
    `timeout` and `wait` are the command's flags, in seconds.
    """

    def __init__(
        self, nodes: str | None = None, *, live: bool = False, timeout: float | None = None, wait: float = 0
    ) -> None:
        self._native: _native.Cluster | None = _native.Cluster(nodes, live, timeout, wait)

    def _open(self) -> _native.Cluster:
        if (native := self._native) is None:
            raise UsageError("the cluster is closed")
        return native

    def add_hosts(self, nodes: str) -> None:
        """Adds a node set to a cluster that was opened with one."""
        self._open().add_hosts(nodes)

    def remove_hosts(self, nodes: str) -> None:
        """Takes a node set out of a cluster that was opened with one."""
        self._open().remove_hosts(nodes)

    def survey(self) -> list[Node]:
        """Every node, in the order of the host list. A node that is down is listed as such."""
        return [parse_node(text) for text in self._open().survey()]

    def map(self, **request: Unpack[Request]) -> Placement:
        """Places a request, or raises NotNow or Never. This respects others' claims, and makes none."""
        return Placement(self._open().map(_request_json(request)))

    def claim(self, *, note: str | None = None, **request: Unpack[Request]) -> Claim:
        """Maps and claims in one step. `note` says in `rollcall claims` what the claim is for."""
        return Claim(*self._open().claim(_request_json(request), note))

    def each(
        self,
        command: Iterable[Word],
        *values: Iterable[Word],
        jobs: int | None = None,
        logs: Word | None = None,
        resume: bool = False,
        time_limit: float | None = None,
        retries: int = 3,
        retry_on: Iterable[int] = (),
        env: Mapping[str, Word] | None = None,
        chdir: Word | None = None,
        **request: Unpack[Request],
    ) -> SweepReport:
        """Runs `command` for each combination of one value from each list, as `rollcall each` does.

        The request describes one task, and the other arguments are the command's flags. Failed tasks raise nothing,
        and are in the report. Ctrl-C stops the tasks, and raises KeyboardInterrupt once they are gone. The program
        `rollcall` must be in PATH.
        """
        plan = SweepPlan(
            command=as_words("command", command),
            lists=[as_words("values", one_list) for one_list in values],
            jobs=jobs,
            logs=None if logs is None else as_text(logs),
            resume=resume,
            time_limit=time_limit,
            retries=retries,
            retry_on=list(retry_on),
            env=[(name, as_text(value)) for name, value in (env or {}).items()],
            chdir=None if chdir is None else as_text(chdir),
        )
        if not plan.command or not plan.lists:
            raise UsageError("expected a command and at least one list of values")
        return parse_report(self._open().each(_request_json(request), plan))

    def close(self) -> None:
        """Closes the cluster's connections. Its claims go on until they are released."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
