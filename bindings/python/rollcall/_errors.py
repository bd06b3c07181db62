"""What can go wrong."""

from __future__ import annotations

import json

from ._values import Rejection, parse_rejections


class Error(Exception):
    """The store of claims, the service or this machine has failed. All other errors here derive from it."""


class UsageError(Error, ValueError):
    """An argument, a variable or the config is wrong."""


class NoFit(Error):
    """The request does not fit."""

    # The arguments are the message, and the reasons as JSON. Pickling keeps exactly these.
    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    @property
    def rejected(self) -> tuple[Rejection, ...]:
        """The reason for each node."""
        return parse_rejections(json.loads(self.args[1])) if len(self.args) > 1 else ()


class NotNow(NoFit):
    """The request could fit later."""


class Never(NoFit):
    """The request would not fit even if every node were idle."""
