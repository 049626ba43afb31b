"""Keeps a result from being stored under other roots than the upstream had when it made it.

Some 2025 servers ask for the client's roots during a call. Others ask at the start and after each change, and
keep them; they never say when new roots are in force. Calls to these wait a moment after a change.
"""

from __future__ import annotations

import asyncio
import time

from freshcall.mcp.client import Client
from freshcall.mcp.wire import Json

_TIME_TO_ASK = 1.0
_TIME_TO_APPLY = 0.2


class RootsHandover:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._was_asked = False
        self._upstream_keeps_them = False
        self._handed = ""
        self._applied_at = 0.0
        self._wait_until = 0.0

    async def answer(self, *, during_call: bool) -> Json:
        self._was_asked = True
        self._upstream_keeps_them |= not during_call
        self.expect_question()
        roots = await self._client.roots_for_upstream()
        if self._handed != self._client.roots_digest:
            self._handed = self._client.roots_digest
            self._applied_at = time.monotonic() + _TIME_TO_APPLY
        self._wait_until = self._applied_at
        return {"roots": roots}

    def expect_question(self) -> None:
        self._wait_until = time.monotonic() + _TIME_TO_ASK

    async def settled(self) -> None:
        while self._upstream_keeps_them and time.monotonic() < self._wait_until:
            await asyncio.sleep(0.01)

    def in_force(self, digest: str) -> bool:
        """Whether the upstream works with the roots of this digest, or has never cared about any."""
        if self._client.roots_digest != digest:
            return False
        return not self._was_asked or (self._handed == digest and time.monotonic() >= self._applied_at)
