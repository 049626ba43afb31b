"""Writes down each call, for `freshcall simulate`. Whatever goes wrong here, the call goes on."""

from collections.abc import Collection
from typing import Any

import msgspec

from freshcall.core.errors import Refused, ReplayedFailure, Unfaithful
from freshcall.core.hashing import random_token
from freshcall.core.packing import pack
from freshcall.core.plain import plain
from freshcall.core.policy import ReadPolicy, Undeclared, WritePolicy
from freshcall.core.redaction import Redaction
from freshcall.core.result import Result, Status
from freshcall.engine.call import Call
from freshcall.engine.engine import Engine
from freshcall.engine.origin import judged
from freshcall.engine.steps import Flow
from freshcall.engine.tool import Tool
from freshcall.telemetry.recorded import ARGUMENTS_HASH, FORMAT, Kind, Recorded
from freshcall.telemetry.tape import Tape

_CREDENTIALS = (
    *("password", "new password", "old password", "current password", "passwd", "passphrase"),
    *("secret", "client secret", "secret key", "secret access key", "private key", "api key", "x api key"),
    *("token", "access token", "refresh token", "id token", "auth token", "api token", "session token"),
    *("authorization", "cookie", "set cookie"),
)

_KINDS: dict[type, Kind] = {ReadPolicy: "read", WritePolicy: "write", Undeclared: "undeclared"}
_encode = msgspec.json.Encoder().encode


class Recorder:
    def __init__(self, engine: Engine, tape: Tape, redact: Collection[str]) -> None:
        self._engine, self._tape = engine, tape
        self._always = {*redact, *(name for words in _CREDENTIALS for name in _spellings(words))}
        self._tools: dict[str, Tool[Any]] = {}
        self._redaction = Redaction(self._always, None)

    def __call__(self, call: Call[Any], flow: Flow[Result[Any]]) -> Flow[Result[Any]]:
        shown, hashed = self._arguments(call)  # now, because the tool may change them
        try:
            result = yield from flow
        except (Refused, ReplayedFailure, GeneratorExit):
            raise
        except BaseException as error:
            self._write(call, hashed if call.tool.is_sensitive else shown, error)
            raise
        if result.status is not Status.REPLAYED:
            self._write(call, hashed if call.tool.is_sensitive else shown, result)
        return result

    def erase(self, user: str, tenant: str | None) -> None:
        """Lines hashed with another secret go too, because any of them may be the user's."""
        ours, theirs = self._alias("secret").encode(), [self._alias("user", user).encode()]
        theirs += [] if tenant is None else [self._alias("tenant", tenant).encode()]
        self._tape.blank(lambda line: ours not in line or all(alias in line for alias in theirs))

    def _write(self, call: Call[Any], arguments: dict[str, Any], ended: Result[Any] | BaseException) -> None:
        if call.parent:  # so that what an outer tool makes of it is withheld too
            call.parent.sensitive |= call.tool.is_sensitive
        try:
            is_written = self._tape.append(_encode(self._line(call, arguments, ended)) + b"\n")
        except Exception:
            is_written = False
        call.tool.counts["unrecorded"] += not is_written

    def _line(
        self, call: Call[Any], arguments: dict[str, Any], ended: Result[Any] | BaseException
    ) -> Recorded:
        tool, caller = call.tool, call.caller
        scope: list[object] = [caller.permission_version, caller.data_version, caller.locale]
        scope += [caller.permissions or None, dict(caller.context) or None]
        line = Recorded(
            freshcall=FORMAT,
            time=call.wall,
            seconds=round(self._engine.link.clock.monotonic() - call.monotonic, 6),
            tool=tool.name,
            upstream=tool.upstream.name,
            kind=_KINDS[type(tool.policy)],
            hashed_with=self._alias("secret"),
            tenant=caller.tenant and self._alias("tenant", caller.tenant),
            user=caller.user and self._alias("user", caller.user),
            scope=None if scope == [None] * len(scope) else self._hash(scope),
            session=caller.session and self._hash(caller.session),
            variant=self._hash(call.options.variant) if call.options.variant else None,
            arguments=arguments,
            outcome=ended.outcome if isinstance(ended, Result) else judged(tool, None, ended).outcome,
            nested=call.parent is not None,
            withheld=tool.is_sensitive,
        )
        if not isinstance(ended, Result):
            line.error = type(ended).__name__
            return line
        line.status, data = ended.status, tool.dialect.data(ended.value)
        shown = None if tool.is_sensitive else self._shown(data)
        line.result, line.withheld = (
            (self._hash(data), True) if shown is None else (msgspec.Raw(shown), False)
        )
        return line

    def _arguments(self, call: Call[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """As they may be shown, and as a hash alone."""
        tool = call.tool
        arguments = tool.parameters.deciding(call.arguments, tool.hidden)
        hashed = {ARGUMENTS_HASH: self._hash(tool.parameters.deciding(arguments, tool.policy.ignore))}
        if tool.is_sensitive or (shown := self._shown(arguments)) is None:
            return hashed, hashed
        try:
            is_whole = shown == _encode(plain(arguments))
            return msgspec.json.decode(shown) | ({} if is_whole else hashed), hashed
        except Exception:  # what was cut is no JSON
            return hashed, hashed

    def _shown(self, value: Any) -> bytes | None:
        """As JSON, after redaction. None for what redaction cannot see into, or JSON cannot hold."""
        if self._tools != (tools := self._engine.desk.tools):
            # A write has no `redact` of its own, and often returns what a read does.
            tools = tools.copy()
            fields = self._always.union(*(getattr(tool.policy, "redact", ()) for tool in tools.values()))
            self._redaction, self._tools = Redaction(fields, None), tools
        try:
            return _encode(plain(self._redaction(value)))
        except Exception:
            return None

    def _alias(self, *parts: str) -> str:
        return f"{self._engine.link.hasher.mark(('recorded', *parts)):016x}"

    def _hash(self, value: Any) -> str:
        """What cannot be compared counts as different from everything."""
        try:
            return self._engine.link.hasher.digest(pack(value, canonical=True))[:8].hex()
        except Unfaithful:
            return random_token()


def _spellings(name: str) -> set[str]:
    first, *rest = name.split()
    cases = (name, name.title(), name.upper())
    joined = {joint.join(case.split()) for case in cases for joint in ("_", "-", "")}
    return joined | {first + "".join(map(str.title, rest))}
