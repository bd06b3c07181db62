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
    gpu_model: str | Sequence[str]
    same_gpu_model: bool
    per_gpu: int
    gpu_indices: bool
    per_node: int
    oversubscribe: bool
    cpu_flag: str | Sequence[str]
    label: str | Sequence[str]
    mount: str | Sequence[str]
    network: str
    where: str | Sequence[str]
    no_local: bool
    policy: Literal["fastest", "pack", "spread"]
    bound: Literal["compute", "memory", "network"]
    within: str
    rank: str
    seed: int
    user: str
    groups: Sequence[str]


@dataclass(frozen=True)
class Node:
    """A node at one moment. What is not known is None, and what is claimed does not count as free.

    `reason` says why the node is not up. `speeds` has each benchmark's result, such as "flops.core" in GFLOP/s.
    `status`, `capability` and `availability` are as in `rollcall status --format json`.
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


def parse_node(text: str) -> Node:
    """Reads what the native module's `node_json` writes."""
    figures = json.loads(text)
    report = figures.pop("node")
    capability = report["capability"] or {}
    return Node(
        name=report["name"],
        state=report["state"],
        reason=report["reason"],
        speeds=_values_by_name(capability.get("benchmarks", [])),
        labels=_values_by_name(capability.get("labels", [])),
        status=report["status"],
        capability=report["capability"],
        availability=report["availability"],
        **figures,
    )


def _values_by_name(items: list[dict[str, Any]]) -> dict[str, Any]:
    return {item["name"]: item["value"] for item in items if "name" in item and "value" in item}


@dataclass(frozen=True)
class Rejection:
    """Why a node gets no rank."""

    name: str
    code: str
    reason: str


def parse_rejections(items: list[dict[str, str]]) -> tuple[Rejection, ...]:
    return tuple(Rejection(item["name"], item["code"], item["reason"]) for item in items)


@dataclass(frozen=True)
class Assignment:
    """One node's part of a job: `slots` ranks, whose GPUs have the UUIDs `gpus`.

    `share` is the node's part of the job's total speed, from 0 to 1. If any chosen node is unmeasured, it is the
    node's part of the ranks instead. `gpu_indices` has the indices of the same GPUs, if the request asked for them.
    """

    name: str
    slots: int
    share: float
    gpus: tuple[str, ...]
    node: Node = field(repr=False)
    gpu_indices: tuple[int, ...] = field(default=(), repr=False)


class Placement:
    """Where a job's ranks go."""

    def __init__(self, native: _native.Placement) -> None:
        self._native = native
        whole = json.loads(native.text("json"))
        self.nodes: tuple[Assignment, ...] = tuple(
            Assignment(
                part["name"],
                part["slots"],
                part["share"],
                tuple(part["gpus"]),
                parse_node(text),
                tuple(part.get("gpu_indices", ())),
            )
            for part, text in zip(whole["nodes"], native.nodes())
        )
        self.rejected: tuple[Rejection, ...] = parse_rejections(whole["rejected"])
        self.ranks: int = sum(part.slots for part in self.nodes)

    def text(self, format: Format = "openmpi") -> str:
        """The placement as `rollcall map --format` prints it."""
        return self._native.text(format)

    def __repr__(self) -> str:
        return f"Placement({list(self.nodes)})"
