"""Runs the work of a request, across as many rounds as a 2026 client needs to answer its questions.

A 2025 client is asked while its request stays open. A 2026 client cannot be: it gets `input_required` and
sends the request again with the answers. The work waits here in between, so that the gateway sees one call.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError

from freshcall.core.caller import ACTING, Caller
from freshcall.mcp.visit import Context, Question, Visit, current_visit
from freshcall.mcp.wire import Json

_STATE_PREFIX = "freshcall:"
_PATIENCE = 600.0
_MOST_WAITING = 10_000


@dataclass
class _Waiting:
    visit: Visit
    work: asyncio.Task[Json]
    question: Question
    expiry: asyncio.TimerHandle


class Rounds:
    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}
        self._running: set[asyncio.Task[Json]] = set()

    async def serve(self, visit: Visit, work: Callable[[Visit], Coroutine[Any, Any, Json]]) -> Json:
        state = visit.continuation.get("requestState")
        if isinstance(state, str) and state.startswith(_STATE_PREFIX):
            return await self._resume(state, visit.context, visit.caller)

        async def run() -> Json:
            current_visit.set(visit)
            ACTING.set(visit.caller)
            try:
                return await work(visit)
            finally:
                visit.over = True

        # A task of its own is cancelled once, so a cancelled write can still record its outcome.
        # The SDK's cancel scope would interrupt that too.
        task = asyncio.create_task(run())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(visit.events.put_nowait)
        return await self._follow(visit, task)

    async def close(self) -> None:
        for state in list(self._waiting):
            self._abandon(state)
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _follow(self, visit: Visit, work: asyncio.Task[Json]) -> Json:
        try:
            event = await visit.events.get()
        except asyncio.CancelledError:
            visit.give_up(work)
            raise
        return self._suspend(visit, work, event) if isinstance(event, Question) else work.result()

    def _suspend(self, visit: Visit, work: asyncio.Task[Json], question: Question) -> Json:
        if len(self._waiting) >= _MOST_WAITING:
            self._abandon(next(iter(self._waiting)))
        state = _STATE_PREFIX + secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(_PATIENCE, self._abandon, state)
        self._waiting[state] = _Waiting(visit, work, question, expiry)
        return {"resultType": "input_required", "inputRequests": question.requests, "requestState": state}

    async def _resume(self, state: str, context: Context, caller: Caller) -> Json:
        waiting = self._waiting.get(state)
        if (
            waiting is None
            or waiting.visit.caller != caller
            or _subject(waiting.visit.context) != _subject(context)
        ):
            message = "This requestState has expired or is another request's. Send the request without it."
            raise MCPError(types.INVALID_PARAMS, message)
        self._waiting.pop(state).expiry.cancel()
        visit, question = waiting.visit, waiting.question
        visit.context = context
        answers = (context.params or {}).get("inputResponses") or {}
        if not question.answers.done():
            if not answers.keys() >= question.requests.keys():
                return self._suspend(visit, waiting.work, question)
            question.answers.set_result(answers)
        return await self._follow(visit, waiting.work)

    def _abandon(self, state: str) -> None:
        waiting = self._waiting.pop(state)
        waiting.expiry.cancel()
        waiting.visit.give_up(waiting.work)


def _subject(context: Context) -> tuple[object, ...]:
    params = context.params or {}
    return context.method, params.get("name"), params.get("uri"), params.get("arguments") or {}
