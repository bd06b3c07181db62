"""Survey a Linux cluster, map a job onto it, and claim its nodes.

    with rollcall.Cluster("n[01-16]").claim(np="4..64", mem="2G") as claim:
        print(claim.placement.text("openmpi"))

Calls release the GIL while they wait, and Ctrl-C ends them.
"""

from ._cluster import Claim, Cluster
from ._errors import Error, Never, NoFit, NotNow, UsageError
from ._native import VERSION as __version__
from ._sweep import SetAside, SweepReport, TaskFailure
from ._values import Assignment, Format, Node, Placement, Rejection, Request, State

__all__ = [
    "Assignment",
    "Claim",
    "Cluster",
    "Error",
    "Format",
    "Never",
    "NoFit",
    "Node",
    "NotNow",
    "Placement",
    "Rejection",
    "Request",
    "SetAside",
    "State",
    "SweepReport",
    "TaskFailure",
    "UsageError",
    "__version__",
]
