"""Runs commands on the right nodes, and turns every failure into `StoreDown`."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from redis import exceptions

from freshcall.core.errors import StoreDown, WrongStore
from freshcall.stores.redis import scripts
from freshcall.stores.redis.node import Node, Words, exchange
from freshcall.stores.redis.topology import Single, discover
from freshcall.stores.redis.url import Target

Command = tuple[str, Words]
"""A key that says where to run it, and the command."""

LONG_WAIT = 2.0
"""On behalf of a write, whose stamps matter more than its speed. It outlasts a handover."""

_FAILURES = (exceptions.RedisError, OSError, UnicodeError)
_ELSEWHERE = (exceptions.MovedError, exceptions.ReadOnlyError)
_NOT_YET = (exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError)
_PAUSE = 0.02
_ADVICE = {
    "Error compiling script": "it needs Redis 7 or Valkey",
    "CERTIFICATE_VERIFY_FAILED": "add ?ssl_ca_certs=FILE to the URL for a private authority",
    "DB index is out of range": "end the URL with another database number",
    "SELECT is not allowed": "leave the database number out of the URL",
    "cluster support disabled": "leave +cluster out of the URL",
    "unknown command": "the URL must lead to the kind of server that its scheme names",
    "NEWER ": "upgrade freshcall",
}


class Full(StoreDown):
    """Redis is at its `maxmemory`, and the command did not run."""


class Client:
    def __init__(self, target: Target, home: str) -> None:
        self.short_wait, self.long_wait = target.timeout, max(target.timeout, LONG_WAIT)
        self._target, self._home = target, home
        self._topology: Single | None = None

    def run(self, commands: Sequence[Command], patiently: bool = False) -> list[Any]:
        """The replies, in one round trip.

        If the server refuses one without running it, all are sent again. So only the first may be unsafe to
        repeat, and then only if no other can be refused.
        """
        wait = self.long_wait if patiently else self.short_wait
        deadline, refusals = time.monotonic() + wait, 0
        try:
            topology = self._topology or self._discover()
            while True:
                routed = [(topology.node_for(key, wait), words) for key, words in commands]
                replies = exchange(routed, wait, patiently)
                for (node, words), reply in zip(routed, replies, strict=True):
                    if isinstance(reply, exceptions.ResponseError):
                        refusals += 1
                        if time.monotonic() >= deadline:
                            raise reply
                        self._clear_the_way(node, words, reply, patiently, is_first=refusals == 1)
                        break
                else:
                    if topology.node_for(commands[0][0], wait) is not routed[0][0]:
                        raise StoreDown("Redis failed over before it answered")
                    return replies
        except _FAILURES as error:
            raise self._explained(error) from None

    def one(self, command: Command, patiently: bool = False) -> Any:
        return self.run([command], patiently)[0]

    def ping_all(self) -> None:
        try:
            exchange([(node, ("PING",)) for node in self._primaries(self.short_wait)], self.short_wait)
        except _FAILURES as error:
            raise self._explained(error) from None

    def delete_matching(self, pattern: str) -> None:
        try:
            for node in self._primaries(self.long_wait):
                for keys in _scan(node, pattern, self.long_wait):
                    _raising(exchange([(node, ("UNLINK", key)) for key in keys], self.long_wait))
        except _FAILURES as error:
            raise self._explained(error) from None

    def close(self) -> None:
        if self._topology:
            self._topology.close()

    def _discover(self) -> Single:
        self._topology = discover(self._target, self._home)
        return self._topology

    def _primaries(self, wait: float) -> list[Node]:
        return (self._topology or self._discover()).primaries(wait)

    def _clear_the_way(
        self, node: Node, words: Words, refusal: Exception, patiently: bool, is_first: bool
    ) -> None:
        """Raises the refusal unless it is worth asking again."""
        if isinstance(refusal, exceptions.NoScriptError):
            node.ask("SCRIPT", "LOAD", scripts.SOURCES[words[1]])
            return
        if isinstance(refusal, _ELSEWHERE):
            assert self._topology
            self._topology.forget()
            if is_first:
                return
        if not (patiently and isinstance(refusal, _ELSEWHERE + _NOT_YET)):
            raise refusal
        time.sleep(_PAUSE)

    def _explained(self, error: Exception) -> StoreDown:
        said = self._target.without_passwords(f"Redis: {error}").rstrip(". ")
        if isinstance(error, exceptions.OutOfMemoryError):
            return Full(said)
        if isinstance(error, exceptions.AuthenticationError):
            return WrongStore(f"{said}; check the user and password in the URL")
        if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in str(error):
            return WrongStore(f"{said}; give this user the permission")
        for sign, advice in _ADVICE.items():
            if sign in str(error):
                return WrongStore(f"{said.replace('NEWER ', '')}; {advice}")
        return StoreDown(said)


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
