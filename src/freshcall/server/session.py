"""One 2025 MCP session in this process: its calls, its questions to the client, and its stream of notices."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_REQUEST
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from freshcall.core.caller import Caller
from freshcall.core.errors import StoreDown
from freshcall.mcp.client import Client
from freshcall.mcp.front import Front
from freshcall.mcp.peer import Message
from freshcall.mcp.wire import Json
from freshcall.server.answers import Answers
from freshcall.server.exchange import Emit, Exchange, Responder, notification
from freshcall.server.session_ids import Handshake

_MOST_UNSENT = 64
_UNKNOWN_CLIENT = {"name": "unknown", "version": ""}


class Session:
    def __init__(self, front: Front, given_id: str, caller: Caller, earlier: Handshake | None) -> None:
        """With `earlier`, the handshake has already taken place."""
        self.id, self.owner = given_id, (caller.tenant, caller.user)
        self.header = b"mcp-session-id", given_id.encode()
        self.last_used = time.monotonic()
        self.connection = (
            Connection.from_envelope(earlier.version, _UNKNOWN_CLIENT, earlier.capabilities, outbound=self)
            if earlier
            else Connection.for_loop(self)
        )
        self.connection.session_id = given_id
        self._runner = ServerRunner(front.server, self.connection, None)
        self._answers = Answers(front.catalog.gateway, given_id)
        self._calls: dict[Responder, object] = {}
        self._questions: dict[object, asyncio.Future[Message]] = {}
        self._unsent: asyncio.Queue[Json] = asyncio.Queue(_MOST_UNSENT)
        self._stream: Responder | None = None

    @property
    def client(self) -> Client | None:
        return self.connection.state.get(Client.__name__)

    @property
    def in_use(self) -> bool:
        return bool(self._calls or self._stream)

    async def take(self, message: Message, scope: Scope, receive: Receive, send: Send) -> None:
        responder, params = Responder(scope, receive, send, self.header), message.params or {}
        exchange = Exchange(responder, message, self._ask)
        if message.method is not None and message.id is not None:
            self._calls[responder] = message.id
            try:
                return await exchange.serve(self._runner)
            finally:
                del self._calls[responder]
        if message.method is None:
            if answered := self._questions.pop(message.id, None):
                answered.set_result(message)
            else:
                try:
                    await self._answers.pass_on(message)
                except StoreDown:
                    return await Response(status_code=503)(scope, receive, send)
        elif message.method == "notifications/cancelled":
            for call in [call for call, its_id in self._calls.items() if its_id == params.get("requestId")]:
                call.cancel()
        else:
            await self._runner.on_notify(exchange, message.method, message.params)  # type: ignore[arg-type]
        return await Response(status_code=202)(scope, receive, send)

    async def stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A new stream takes the place of the last, whose connection may have died unnoticed."""
        self.end_stream()
        responder = self._stream = Responder(scope, receive, send, self.header)

        async def pass_on() -> None:
            await responder.emit()
            while True:
                await responder.emit(await self._unsent.get())

        try:
            await responder.during(pass_on(), ends_with_connection=True)
        finally:
            if self._stream is responder:
                self._stream = None
        await responder.end(None)

    def end_stream(self) -> None:
        if self._stream:
            self._stream.cancel()

    async def close(self) -> None:
        """Calls in progress go on to their end, unless they wait for an answer that can no longer come."""
        self.end_stream()
        while self._questions:
            self._questions.popitem()[1].set_exception(MCPError(INVALID_REQUEST, "The session has ended."))
        await self.connection.exit_stack.aclose()

    # The SDK's `Outbound`, for what belongs to no request.

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        await self._post(notification(method, params))

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: object = None
    ) -> Json:
        return await self._ask(self._post, method, params)

    async def _post(self, message: Json) -> None:
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait(message)

    async def _ask(self, emit: Emit, method: str, params: Mapping[str, Any] | None) -> Json:
        question_id = self._answers.new_question_id()
        answered = self._questions[question_id] = asyncio.get_running_loop().create_future()
        try:
            await emit(notification(method, params) | {"id": question_id})
            answer = await self._answers.wait_for(question_id, answered)
        finally:
            self._questions.pop(question_id, None)
        if answer.error:
            raise MCPError(answer.error.code, answer.error.message, answer.error.data)
        return answer.result or {}
