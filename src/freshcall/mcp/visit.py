"""One client request while it is served: the way back to the client for questions, progress and logs."""

from __future__ import annotations

import asyncio
import secrets
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from freshcall.core.caller import Caller
from freshcall.mcp.client import Client, loud_enough, relayed_capabilities, send_notice, send_request
from freshcall.mcp.wire import Json, portable_meta

Context = ServerRequestContext[Any, Any]

current_visit: ContextVar[Visit | None] = ContextVar("freshcall_visit", default=None)
"""How a tool's function, which the gateway calls with the arguments alone, finds the request behind it."""


@dataclass
class Question:
    """What a 2026 client must answer, by sending its request again, before the work can go on."""

    requests: dict[str, Json]
    answers: asyncio.Future[dict[str, Json]]


class Visit:
    def __init__(self, context: Context, client: Client, caller: Caller) -> None:
        self.context = context
        """The request that the client is waiting on; each round of questions brings a new one."""
        self.client = client
        self.caller = caller
        params = self.params = dict(context.params or {})
        self.meta = portable_meta(params)
        self.continuation: Json = {
            key: params[key] for key in ("inputResponses", "requestState") if key in params
        }
        """The client's answers to an upstream's own `input_required`."""
        self.relays_questions = client.modern
        """Whether an upstream's `input_required` may end this request, to be continued by the client."""
        self.reusable = not self.continuation
        """False once the result may depend on something that is not in the key, such as a person's answer."""
        self.roots_digest = client.roots_digest
        self.events: asyncio.Queue[Question | asyncio.Task[Json]] = asyncio.Queue()
        self.over = False
        self._questions: list[Question] = []

    @cached_property
    def capabilities(self) -> Json:
        if not self.client.modern:
            return self.client.capabilities
        declared = self.context.session.client_capabilities
        return relayed_capabilities(declared, roots="roots" in self.client.capabilities)

    @property
    def trace_meta(self) -> Json:
        return {key: value for key, value in self.meta.items() if key in ("traceparent", "tracestate")}

    @property
    def wants_progress(self) -> bool:
        return "progress_token" in (self.context.meta or {})

    @property
    def log_level(self) -> str | None:
        asked: Any = self.context.meta or {}
        return asked.get(types.LOG_LEVEL_META_KEY) or self.client.log_level

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self.context.session.report_progress(progress, total, message)

    async def tell(self, method: str, params: Json) -> None:
        if method != "notifications/message" or loud_enough(params, self.log_level):
            await send_notice(self.context.session, method, params, self.context.request_id)

    def give_up(self, work: asyncio.Task[Json]) -> None:
        """The client no longer waits. A question that it took along may have been another call's."""
        self.over = True
        work.cancel()
        for question in self._questions:
            if not question.answers.done():
                question.answers.set_exception(MCPError(types.INVALID_REQUEST, "The client did not answer."))

    async def ask(self, request: Json) -> Json:
        return (await self.ask_all({"question": request}))["question"]

    async def ask_all(self, requests: dict[str, Json]) -> dict[str, Json]:
        for request in requests.values():
            if self.over or request["method"].partition("/")[0] not in self.capabilities:
                raise MCPError(types.INVALID_REQUEST, f"The client cannot answer {request['method']}.")
        if self.client.modern:
            question = Question(requests, asyncio.get_running_loop().create_future())
            self._questions.append(question)
            self.events.put_nowait(question)
            return await question.answers
        session, during = self.context.session, self.context.request_id
        return {key: await send_request(session, _for_2025(one), during) for key, one in requests.items()}


def _for_2025(request: Json) -> Json:
    params = request.get("params") or {}
    if params.get("mode") == "url":
        return {**request, "params": {"elicitationId": secrets.token_hex(8), **params}}
    return request
