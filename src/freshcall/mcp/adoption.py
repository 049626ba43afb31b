"""Brings the gateway's tools in line with an upstream's list, and checks the config against that list."""

from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from functools import partial

from freshcall.core.caller import Sharing
from freshcall.core.errors import ConfigError
from freshcall.core.log import warn
from freshcall.core.policy import ReadPolicy
from freshcall.gateway.config import located
from freshcall.gateway.facade import Gateway
from freshcall.mcp.listing import Listing, policy_of, register
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.wire import Json

Send = Callable[[Json, Sharing | None, Json], Awaitable[Json]]
"""From a tool's definition, its sharing if it is a read, and a call's arguments."""


def adopt(
    gateway: Gateway,
    upstream: Upstream,
    listing: Listing,
    before: Listing | None,
    send: Send,
    *,
    strict: bool,
) -> Listing:
    """What was adopted. A tool that does not fit the config is an error if `strict`, or else left out."""
    known = before.tools if before else {}
    same_server = before is not None and before.server_version == listing.server_version
    kept = {name for name in known if same_server and listing.tools.get(name) == known[name]}
    for name in known.keys() - kept:
        gateway.toolbox.remove(name)
    reads = {
        name: Sharing(policy.share, policy.vary)
        for name, definition in listing.tools.items()
        if isinstance(policy := policy_of(gateway, upstream, name, definition), ReadPolicy)
    }
    adopted, misspelt = dict(listing.tools), _misspelt(upstream, listing, warns=strict and before is None)
    # Reads first: a write is checked against the reads that it names.
    for name in sorted(listing.tools.keys() - kept, key=lambda name: (name not in reads, name)):
        own_name = adopted[name]["name"]
        try:
            if own_name in misspelt:
                with located(gateway.config.path, misspelt[own_name]):
                    raise ConfigError(f"the upstream has no such tool; did you mean {own_name!r}?")
            _refuse_taken(gateway, upstream, name)
            register(gateway, upstream, listing, name, partial(send, adopted[name], reads.get(name)))
        except ConfigError as error:
            if strict:
                raise
            warn("The tool %s is left out: %s", name, error)
            del adopted[name]
    return Listing(listing.server_name, listing.server_version, adopted)


def _refuse_taken(gateway: Gateway, upstream: Upstream, name: str) -> None:
    if other := gateway.toolbox.tools.get(name):
        with located(gateway.config.path, f"upstreams.{upstream.name}"):
            advice = f'give one of them a prefix, such as prefix = "{upstream.name}_"'
            raise ConfigError(f"the upstream {other.upstream.name!r} also has a tool {name!r}; {advice}")


def _misspelt(upstream: Upstream, listing: Listing, *, warns: bool) -> dict[str, str]:
    """The tools that a rule was meant for, which would go unguarded, each with that rule's key."""
    rules, names = upstream.config.tools, {definition["name"] for definition in listing.tools.values()}
    misspelt = {}
    for name, rule in rules.items():
        if name in names or set(name) & set("*?["):
            continue
        if meant := get_close_matches(name, names - rules.keys(), n=1, cutoff=0.8):
            misspelt[meant[0]] = rule.key
        elif warns:  # it may be a tool that only some clients get
            warn("%s: the upstream lists no such tool.", rule.key)
    return misspelt
