"""An upstream's tools as the gateway's own. Declared ones are saved, so that a hit needs no upstream."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from freshcall.core.errors import StoreDown
from freshcall.core.hashing import random_token
from freshcall.core.policy import Policy, ReadPolicy
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.steps import Flow
from freshcall.engine.tool import Tool
from freshcall.gateway.facade import Gateway
from freshcall.mcp.dialect import MCP
from freshcall.mcp.upstream import Upstream, digest
from freshcall.mcp.wire import Json

_FORMAT = "mcp-listing-1"
_KEPT_FOR = 30 * 86400.0


class Listing(Struct, frozen=True):
    server_name: str
    server_version: str
    tools: dict[str, Json]
    """The upstream's definitions, by the names that callers use."""


def policy_of(gateway: Gateway, upstream: Upstream, name: str, definition: Json) -> Policy | None:
    if upstream.opt_in:
        return upstream.opt_in(definition)
    rule = gateway.config.rule_for(name, upstream.name)
    return rule.policy if rule else None


def source_name(upstream: Upstream, listing: Listing | None) -> str:
    """Without a config file, copies of one server know each other's writes by the server's own name."""
    return listing.server_name if upstream.opt_in and listing and listing.server_name else upstream.name


def register(
    gateway: Gateway, upstream: Upstream, listing: Listing, name: str, send: Callable[[Json], Awaitable[Json]]
) -> Tool[Any]:
    definition = listing.tools[name]
    policy = policy_of(gateway, upstream, name, definition)
    # Unrelated projects can meet in the default store, and one must not replay the other's operation.
    # A new token, though, must not make an operation a new one.
    write_home = "" if gateway.config.store else upstream.place
    schemas = [definition["inputSchema"], definition.get("outputSchema")]
    if upstream.opt_in:
        gateway.upstream(source_name(upstream, listing), timeout=upstream.config.timeout)
    return gateway.toolbox.add_remote(
        name,
        send,
        upstream=source_name(upstream, listing),
        schema=definition["inputSchema"],
        version=digest([listing.server_version, schemas], 6),
        description=definition.get("description") or "",
        policy=policy if upstream.opt_in else None,
        dialect=MCP,
        home=upstream.fingerprint if isinstance(policy, ReadPolicy) else write_home,
    )


def save(gateway: Gateway, upstream: Upstream, listing: Listing) -> Flow[None]:
    declared = {
        name: each for name, each in listing.tools.items() if policy_of(gateway, upstream, name, each)
    }
    if declared and not upstream.opt_in and not gateway.engine.link.down:
        body = msgspec.json.encode(msgspec.structs.replace(listing, tools=declared))
        with suppress(StoreDown):
            row = Row(_key(gateway, upstream), body, random_token(), lifetime=_KEPT_FOR)
            yield from gateway.engine.link.commit(Change(batch=Batch([row])))


def saved(gateway: Gateway, upstream: Upstream) -> Flow[Listing | None]:
    if not gateway.engine.link.down:
        with suppress(StoreDown, msgspec.DecodeError):
            (row,) = yield from gateway.engine.records.read([_key(gateway, upstream)])
            return msgspec.json.decode(row.body, type=Listing) if row else None
    return None


def _key(gateway: Gateway, upstream: Upstream) -> str:
    keyed = gateway.engine.link.hasher.digest(upstream.fingerprint.encode()).hex()
    return gateway.engine.records.name(_FORMAT, upstream.name, upstream.config.prefix, keyed)
