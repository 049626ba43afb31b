"""Runs commands on the right nodes, and turns every failure into `StoreDown`."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from redis import exceptions

from freshcall.core.errors import StoreDown
from freshcall.stores.redis import scripts
from freshcall.stores.redis.failures import FAILURES, explained
from freshcall.stores.redis.node import Node, Words, exchange
from freshcall.stores.redis.topology import Single, discover
from freshcall.stores.redis.url import Target

Command = tuple[str, Words]
"""A key that says where to run it, and the command."""

LONG_WAIT = 2.0
"""On behalf of a write, whose stamps matter more than its speed. It outlasts a handover."""

_ELSEWHERE = (exceptions.MovedError, exceptions.ReadOnlyError)
_NOT_YET = (*_ELSEWHERE, exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError)
_PAUSE = 0.02


class Client:
    def __init__(self, target: Target, home: str) -> None:
        self.short_wait, self.long_wait = target.timeout, max(target.timeout, LONG_WAIT)
        self._target, self._home = target, home
        self._topology: Single | None = None
        self._has_answered = False

    def run(self, commands: Sequence[Command], patiently: bool = False) -> list[Any]:
        """The replies, in one round trip.

        If the server refuses one without running it, all are sent again. So only the first may be unsafe to
        repeat, and then only if no other can be refused.
        """
        wait = self.long_wait if patiently else self.short_wait
        deadline, has_moved = time.monotonic() + wait, False
        try:
            topology = self._topology or self._discover()
            while True:
                routed = [(topology.node_for(key, wait), words) for key, words in commands]
                replies = exchange(routed, wait, patiently)
                refusal = next((each for each in replies if isinstance(each, exceptions.ResponseError)), None)
                if not refusal:
                    if topology.node_for(commands[0][0], wait) is not routed[0][0]:
                        raise StoreDown("Redis failed over before it answered")
                    self._has_answered = True
                    return replies
                if isinstance(refusal, exceptions.NoScriptError):
                    commands = [(key, scripts.in_full(words)) for key, words in commands]
                    continue
                if isinstance(refusal, _ELSEWHERE):
                    topology.forget()
                    if not has_moved:
                        has_moved = True
                        continue
                if not (patiently and isinstance(refusal, _NOT_YET) and time.monotonic() < deadline):
                    raise refusal
                time.sleep(_PAUSE)
        except FAILURES as error:
            raise explained(error, self._target, self._has_answered) from None

    def one(self, command: Command, patiently: bool = False) -> Any:
        return self.run([command], patiently)[0]

    def ping_all(self) -> None:
        try:
            exchange([(node, ("PING",)) for node in self._primaries(self.short_wait)], self.short_wait)
        except FAILURES as error:
            raise explained(error, self._target, self._has_answered) from None

    def delete_matching(self, pattern: str) -> None:
        try:
            for node in self._primaries(self.long_wait):
                for keys in _scan(node, pattern, self.long_wait):
                    _raising(exchange([(node, ("UNLINK", key)) for key in keys], self.long_wait))
        except FAILURES as error:
            raise explained(error, self._target, self._has_answered) from None

    def close(self) -> None:
        if self._topology:
            self._topology.close()

    def _discover(self) -> Single:
        self._topology = discover(self._target, self._home)
        return self._topology

    def _primaries(self, wait: float) -> list[Node]:
        return (self._topology or self._discover()).primaries(wait)


def _scan(node: Node, pattern: str, wait: float) -> Iterator[list[bytes]]:
    cursor = b"0"
    while True:
        [(cursor, keys)] = _raising(
            exchange([(node, ("SCAN", cursor, "MATCH", pattern, "COUNT", 2000))], wait)
        )
        yield keys
        if cursor == b"0":
            return


def _raising(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, exceptions.ResponseError):
            raise reply
    return replies
