"""The 2025 MCP sessions that are open in this process.

A session's ID says all that is needed to open it again. So an idle one can be dropped at any time, and a
client can move between workers and replicas without noticing.
"""

import time
from collections import OrderedDict
from contextlib import suppress

import mcp_types as types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION

from freshcall.core.caller import Caller
from freshcall.core.errors import StoreDown
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.mcp.client import relayed_capabilities
from freshcall.mcp.front import Front
from freshcall.mcp.tasks import Tasks
from freshcall.server.session import Session
from freshcall.server.session_ids import Handshake, handshake_in, session_id

MOST_SESSIONS = 2000
"""Beyond this, the least recently used go, as far as they are idle."""
IDLE_LIMIT = 1800.0
_ENDED_FOR = 86400.0


class Sessions:
    def __init__(self, front: Front) -> None:
        self._front, self._gateway = front, front.catalog.gateway
        self._open: OrderedDict[str, Session] = OrderedDict()
        self._tasks = Tasks()

    def begin(self, caller: Caller, offer: types.InitializeRequestParams) -> Session:
        offered = offer.protocol_version
        version = offered if offered in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        hasher = self._gateway.engine.link.hasher
        new_id = session_id(hasher, caller, version, relayed_capabilities(offer.capabilities))
        return self._start(new_id, caller, None)

    def open_here(self, given_id: str, caller: Caller) -> Session | None:
        session = self._open.get(given_id)
        if session is None or session.owner != (caller.tenant, caller.user):
            return None
        self._open.move_to_end(given_id)
        session.last_used = time.monotonic()
        return session

    async def take_on(self, given_id: str, caller: Caller) -> Session | None:
        """A session that began elsewhere, or was dropped here."""
        handshake = handshake_in(self._gateway.engine.link.hasher, caller, given_id)
        if handshake is None or await self._has_ended(given_id):
            return None
        session = self.open_here(given_id, caller)
        return session or self._start(given_id, caller, handshake)

    async def end(self, session: Session) -> None:
        self.drop(session)
        link, row = self._gateway.engine.link, Row(self._ended(session.id), b"", "ended", lifetime=_ENDED_FOR)
        if not link.down:
            with suppress(StoreDown):
                await self._gateway.arun(link.commit(Change(batch=Batch([row]))))

    def drop(self, session: Session) -> None:
        if self._open.get(session.id) is session:
            del self._open[session.id]
            self._tasks.start(session.close())

    def end_streams(self) -> None:
        for session in self._open.values():
            session.end_stream()

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _has_ended(self, given_id: str) -> bool:
        engine = self._gateway.engine
        with suppress(StoreDown):
            return not engine.link.down and any(
                await self._gateway.arun(engine.records.read([self._ended(given_id)]))
            )
        return False

    def _ended(self, given_id: str) -> str:
        return self._gateway.engine.records.name("mcp-session-ended", given_id)

    def _start(self, given_id: str, caller: Caller, earlier: Handshake | None) -> Session:
        self._make_room()
        session = self._open[given_id] = Session(self._front, given_id, caller, earlier)
        return session

    def _make_room(self) -> None:
        long_ago = time.monotonic() - IDLE_LIMIT
        for _ in range(len(self._open)):
            oldest = next(iter(self._open.values()))
            if len(self._open) < MOST_SESSIONS and oldest.last_used > long_ago:
                return
            if oldest.in_use:
                self._open.move_to_end(oldest.id)
            else:
                self.drop(oldest)
