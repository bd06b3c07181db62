"""Nodes and placements, and the keys of a request."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from . import _native

State = Literal["up", "unready", "drained", "late", "down", "unknown"]
Format = Literal["openmpi", "mpich", "list", "nodeset", "rankfile", "parallel", "pvm", "beomap", "json", "xml"]


class Request(TypedDict, total=False):
    """The flags of `rollcall map`. `np` may be "4..16", and a size is bytes or a text such as "8G"."""

    np: int | str
    all_cpus: bool
    all_nodes: bool
    shape: str
    cores: int
    mem: int | str
    gpus: int
    gpu_mem: int | str
    share_gpus: bool
    per_node: int
    oversubscribe: bool
    cpu_flag: str | Sequence[str]
    label: str | Sequence[str]
    mount: str | Sequence[str]
    where: str | Sequence[str]
    no_local: bool
    policy: Literal["fastest", "pack", "spread"]
    bound: Literal["compute", "memory"]
    within: str
    rank: str
    seed: int
    user: str
    groups: Sequence[str]


@dataclass(frozen=True)
class Node:
    """A node at one moment. What is not known is None, and what is free is not claimed either.

    `reason` is why it is not up. `speeds` goes by benchmark, such as "flops.core" in GFLOP/s. `status`, `capability`
    and `availability` are as in `rollcall status --format json`.
    """

    name: str
    state: State
    reason: str | None
    usable_cores: int | None
    free_cores: float | None
    usable_bytes: int | None
    free_bytes: int | None
    gpus: int | None
    free_gpus: int | None
    speeds: Mapping[str, float] = field(repr=False, hash=False)
    labels: Mapping[str, str] = field(repr=False, hash=False)
    status: Mapping[str, Any] | None = field(repr=False, hash=False)
    capability: Mapping[str, Any] | None = field(repr=False, hash=False)
    availability: Mapping[str, Any] | None = field(repr=False, hash=False)


def node(text: str) -> Node:
    figures = json.loads(text)
    whole = figures.pop("node")

    def by_name(key: str) -> dict[str, Any]:
        items = (whole["capability"] or {}).get(key, [])
        return {item["name"]: item["value"] for item in items if "name" in item and "value" in item}

    told = {key: whole[key] for key in ("name", "state", "reason", "status", "capability", "availability")}
    return Node(**figures, **told, speeds=by_name("benchmarks"), labels=by_name("labels"))


@dataclass(frozen=True)
class Rejection:
    """Why a node gets no rank."""

    name: str
    code: str
    reason: str


def rejections(items: list[dict[str, str]]) -> tuple[Rejection, ...]:
    return tuple(Rejection(item["name"], item["code"], item["reason"]) for item in items)


@dataclass(frozen=True)
class Assignment:
    """One node's part of a job: `slots` ranks, whose GPUs have the UUIDs `gpus`.

    `share` is its part of the job's total speed, from 0 to 1. Unless every chosen node is measured, it is its part of
    the ranks.
    """

    name: str
    slots: int
    share: float
    gpus: tuple[str, ...]
    node: Node = field(repr=False)


class Placement:
    """Where a job's ranks go."""

    def __init__(self, native: _native.Placement) -> None:
        self._native = native
        whole = json.loads(native.text("json"))
        self.nodes: tuple[Assignment, ...] = tuple(
            Assignment(part["name"], part["slots"], part["share"], tuple(part["gpus"]), node(text))
            for part, text in zip(whole["nodes"], native.nodes())
        )
        self.rejected: tuple[Rejection, ...] = rejections(whole["rejected"])
        self.ranks: int = sum(part.slots for part in self.nodes)

    def text(self, format: Format = "openmpi") -> str:
        """As `rollcall map --format` prints it."""
        return self._native.text(format)

    def __repr__(self) -> str:
        return f"Placement({list(self.nodes)})"
