"""Which connection each caller gets to an upstream, and how much of an upstream one tenant may take."""

from freshcall.core.caller import Caller
from freshcall.gateway.config import Config, located
from freshcall.gateway.facade import Gateway
from freshcall.mcp.client import Client
from freshcall.mcp.route import Room, Route
from freshcall.mcp.upstream import Upstream, upstreams_of
from freshcall.server.introductions import Introducer, parse_identity

MOST_PROCESSES = 64
MOST_URL_SESSIONS = 512


class Routes:
    def __init__(self, config: Config, *, one_user: bool) -> None:
        self._one_user = one_user
        self._settings: dict[str, tuple[str, Introducer, Room]] = {}
        for upstream in upstreams_of(config):
            with located(config.path, f"upstreams.{upstream.name}", "identity"):
                identity = parse_identity(upstream, config.name, config.folder)
            limits = upstream.config
            usual = MOST_URL_SESSIONS if limits.url else MOST_PROCESSES
            total = identity.max_sessions or max(usual, limits.max_concurrency)
            room = Room(total, total if one_user else max(_half(total), limits.max_per_tenant or 0))
            self._settings[upstream.name] = identity.sessions, Introducer(identity, bool(limits.url)), room

    def __call__(self, upstream: Upstream, caller: Caller | None, client: Client | None) -> Route:
        sessions, introduce, room = self._settings[upstream.name]
        if caller is None or sessions == "shared":
            return Route(introduce=introduce, is_private=self._one_user)
        if sessions == "tenant":
            return Route(Caller(caller.tenant), None, introduce, room, is_private=self._one_user)
        # A 2025 upstream does not say which call a question belongs to, so a session that can be asked
        # has a connection to itself.
        alone = client if client and not client.modern and client.capabilities else None
        if self._one_user:
            return Route(None, alone, introduce, room)
        # An upstream may fix a session's rights when it opens, so other permissions get another session.
        owner = Caller(caller.tenant, caller.user, caller.permissions, caller.permission_version)
        return Route(owner, alone, introduce, room, is_private=bool(caller.user))


def share_fairly(gateway: Gateway) -> None:
    """Unless told otherwise, a tenant gets half of an upstream, so its slow calls cannot take all of it."""
    toolbox = gateway.toolbox
    for name in {*gateway.config.upstreams, *(tool.upstream.name for tool in toolbox.tools.values())}:
        upstream = toolbox.upstream(name)
        upstream.max_per_tenant = upstream.max_per_tenant or _half(upstream.max_concurrency)


def _half(count: int) -> int:
    return max(count // 2, 1)
