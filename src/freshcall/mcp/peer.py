"""JSON-RPC on lines of bytes, for both ends of the proxy's pipes.

It stands in for the SDK's dispatcher, whose streams cost more than the rest of a miss. What the messages
mean is still the SDK's to check.
"""

import asyncio
import itertools
import json
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Literal

import mcp_types as types
import msgspec
from mcp.server.runner import modern_error_data
from mcp.shared.dispatcher import CallOptions, ProgressFnT, as_request_id, coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from freshcall.core.log import warn
from freshcall.mcp.wire import Json


class _Error(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class Message(msgspec.Struct):
    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None
    result: Json | None = None
    error: _Error | None = None


Handler = Callable[[Message], Awaitable[Json | None]]
"""Gives a request's result, or raises its error. For a notification, neither goes anywhere."""

_decode = msgspec.json.Decoder(Message).decode
_encode_lines = msgspec.json.Encoder().encode_lines
_NOT_JSON_RPC = "A line that is not JSON-RPC was ignored."


class Peer:
    def __init__(
        self,
        write: Callable[[bytes], object],
        handle: Handler,
        shortcut: Callable[[bytes], bytes | None] = lambda line: None,
    ) -> None:
        """`shortcut` may give the line that answers a line at once."""
        self._write, self._handle, self._shortcut = write, handle, shortcut
        self._unfinished: list[bytes] = []
        self._identifiers = itertools.count(1)
        self._sent: dict[object, tuple[asyncio.Future[Json], ProgressFnT | None]] = {}
        self._cancellable: dict[object, asyncio.Task[Any]] = {}
        self.handling: dict[asyncio.Task[Any], Message] = {}
        self.ended = asyncio.Event()

    def receive(self, data: bytes) -> None:
        start = 0
        while end := data.find(b"\n", start) + 1:  # `split` is slow on a large result
            line, self._unfinished = b"".join([*self._unfinished, data[start:end]]), []
            start = end
            if reply := self._shortcut(line):
                self._write(reply)
            elif not line.isspace():
                self._read(line)
        if start < len(data):
            self._unfinished.append(data[start:])

    def end(self) -> None:
        """Nothing more will be received."""
        self.receive(b"\n")
        self.ended.set()
        for identifier in list(self._sent):
            self._settle(identifier, ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed"))

    async def cancel_handlers(self) -> None:
        for task in self.handling:
            task.cancel()
        await asyncio.gather(*self.handling, return_exceptions=True)

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        if self.ended.is_set():
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        opts, params = opts or {}, dict(params or {})
        identifier, on_progress = opts.get("request_id") or next(self._identifiers), opts.get("on_progress")
        if on_progress:
            params["_meta"] = {**params.get("_meta", {}), "progressToken": identifier}
        self._send(id=identifier, method=method, params=params)
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._sent[identifier] = answer, on_progress
        try:
            return await asyncio.wait_for(answer, opts.get("timeout"))
        except TimeoutError:
            raise RequestTimeoutError(types.REQUEST_TIMEOUT, f"{method} timed out") from None
        finally:
            if self._sent.pop(identifier, None) and opts.get("cancel_on_abandon", True):
                self._send(method="notifications/cancelled", params={"requestId": identifier})

    async def notify(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> None:
        self._send(method=method, params=params or {})

    def _send(self, **fields: object) -> None:
        self._write(_encode_lines([{"jsonrpc": "2.0", **fields}]))

    def _read(self, line: bytes) -> None:
        try:
            message = _decode(line)
        except (ValueError, RecursionError):
            if (mended := self._mend(line)) is None:
                return
            message = mended
        params = message.params or {}
        if message.method is None:
            failure = message.error and MCPError(
                message.error.code, message.error.message, message.error.data
            )
            self._settle(_key(message.id), failure or message.result or {})
        elif message.method == "notifications/cancelled":
            if task := self._cancellable.get(_key(params.get("requestId"))):
                task.cancel()
        elif message.method == "notifications/progress":
            _, on_progress = self._sent.get(_key(params.get("progressToken")), (None, None))
            if on_progress:
                self._spawn(
                    message,
                    on_progress(params.get("progress", 0), params.get("total"), params.get("message")),
                )
        else:
            self._spawn(message, self._answer(message))

    def _spawn(self, message: Message, work: Coroutine[Any, Any, None]) -> None:
        task, key = asyncio.create_task(work), _key(message.id)
        self.handling[task] = message
        if key is not None:
            self._cancellable[key] = task

        def forget(_: object) -> None:
            del self.handling[task]
            if self._cancellable.get(key) is task:
                del self._cancellable[key]

        task.add_done_callback(forget)

    async def _answer(self, message: Message) -> None:
        try:
            result = await self._handle(message)
            if message.id is not None:
                self._send(id=message.id, result=result)
        except Exception as error:
            described = modern_error_data(error).model_dump(exclude_none=True)
            if message.id is not None:
                self._send(id=message.id, error=described)

    def _settle(self, key: object, outcome: Json | MCPError) -> None:
        answer, _ = self._sent.pop(key, (None, None))
        if answer is None or answer.done():
            return
        if isinstance(outcome, MCPError):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)

    def _mend(self, line: bytes) -> Message | None:
        """Broken text is mended, as other parsers do. Whoever waits on anything worse is told."""
        try:
            loose = json.loads(line.decode("utf-8-sig", "replace"))
            # JavaScript that cuts a string in the middle of an emoji leaves half of it behind.
            text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(loose, ensure_ascii=False))
            return _decode(text)
        except RecursionError:
            nested = {"code": types.PARSE_ERROR, "message": "The message is nested too deeply."}
            self._send(id=None, error=nested)
        except msgspec.DecodeError as error:
            self._reject(json.loads(text), error)
        except ValueError:
            warn(_NOT_JSON_RPC)
        return None

    def _reject(self, message: Any, error: Exception) -> None:
        identifier = as_request_id(message.get("id")) if isinstance(message, dict) else None
        if identifier is None:
            warn(_NOT_JSON_RPC)
        elif "method" in message:
            invalid = {"code": types.INVALID_REQUEST, "message": f"Invalid request: {error}"}
            self._send(id=identifier, error=invalid)
        else:
            self._settle(_key(identifier), malformed_answer(error))


def malformed_answer(error: Exception) -> MCPError:
    message = f"The request may have been carried out, but its answer is malformed: {error}"
    return MCPError(types.INTERNAL_ERROR, message)


def _key(identifier: object) -> object:
    """Some peers send a numeric ID back as text."""
    valid = as_request_id(identifier)
    return None if valid is None else coerce_request_id(valid)
