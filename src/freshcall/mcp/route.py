"""Whom a connection to an upstream serves, and what the upstream is told about them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from freshcall.core.caller import Caller, Sharing
from freshcall.mcp.client import Client
from freshcall.mcp.upstream import Upstream


class Introduction(NamedTuple):
    headers: Mapping[str, str] = {}
    meta: Mapping[str, Any] = {}


class Room(NamedTuple):
    """How many connections an upstream may have, and how many of them one tenant may keep busy."""

    total: int
    per_tenant: int


@dataclass(frozen=True)
class Route:
    """Requests with equal owners and clients share a connection."""

    owner: Caller | None = None
    client: Client | None = None
    """Gives the connection to this client alone, with its revision, capabilities, roots and log."""
    introduce: Callable[[Caller | None], Introduction] = lambda caller: Introduction()
    """Asked about the caller of each request, and about the owner for the connection's own messages."""
    room: Room | None = None
    is_private: bool = True
    """Whether it serves one user. If not, nothing that might be meant for another is passed on or kept."""


Router = Callable[[Upstream, Caller | None, Client | None], Route]
"""The caller is None when the proxy lists the tools; the client also when a call did not come by MCP."""


def as_keyed(caller: Caller, sharing: Sharing) -> Caller:
    """The caller less what a shared read's key leaves out, so that no upstream can answer by that."""
    share, vary = sharing
    if vary is not None:
        caller = replace(caller, context={key: it for key, it in caller.context.items() if key in vary})
    if share == "public":
        return replace(caller, tenant="", user="", permissions=(), permission_version=None)
    return replace(caller, user="") if share == "tenant" else caller
