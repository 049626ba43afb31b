"""The connections to one server.

They are redis-py's, but its clients and pools are left out: they may send a command twice, they take
longer than the round trip itself, and they cannot ask two nodes at once. Nothing here takes a lock.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hiredis import pack_command
from redis import Connection, RedisError, ResponseError, SSLConnection

from freshcall.stores.redis.url import Address, Target

Words = tuple[Any, ...]

_MOST_IDLE = 64
_RECENT = 0.5
"""Redis closes no connection for being idle less than a second, so a read need not look first."""
_CHUNK = 1 << 18  # the timeout is for each, so that a large value is not taken for an outage


class Node:
    def __init__(self, address: Address, target: Target, login: Mapping[str, Any]) -> None:
        self.address = address
        self._kind: Any = Connection if target.tls is None else SSLConnection
        self._timeout = target.timeout
        self._settings = {**login, **(target.tls or {}), "socket_timeout": target.timeout}
        self._idle: list[tuple[Any, float]] = []

    def ask(self, *words: bytes | str | int) -> Any:
        """One command, with the short timeout. An error reply is raised."""
        [reply] = exchange([(self, words)], self._timeout)
        if isinstance(reply, ResponseError):
            raise reply
        return reply

    def take(self, for_a_write: bool) -> Any:
        """A connection for this thread alone."""
        while self._idle:
            try:
                connection, used_at = self._idle.pop()
            except IndexError:
                break
            is_recent = not for_a_write and time.monotonic() < used_at + _RECENT
            if connection.pid == os.getpid() and (is_recent or _is_open(connection)):
                return connection
            connection.disconnect()  # after a fork, this leaves the parent's end alone
        return self._kind(
            host=self.address[0],
            port=self.address[1],
            socket_connect_timeout=self._timeout,
            protocol=2,  # with no driver_info either, a new connection needs no greeting
            driver_info=None,
            **self._settings,
        )

    def give_back(self, connection: Any) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.disconnect()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].disconnect()


def exchange(commands: list[tuple[Node, Words]], wait: float, for_a_write: bool = True) -> list[Any]:
    """Send all, then read all: one round trip. Error replies are returned, and nothing is sent twice."""
    packets: dict[Node, bytes] = {}
    for node, words in commands:
        packets[node] = packets.get(node, b"") + pack_command(words)
    connections: dict[Node, Any] = {}
    try:
        for node, packet in packets.items():
            connection = connections[node] = node.take(for_a_write)
            chunks = [packet[start : start + _CHUNK] for start in range(0, len(packet), _CHUNK)]
            connection.send_packed_command(chunks, False)
        replies = [_reply(connections[node], wait) for node, _ in commands]
    except BaseException:
        for node, connection in connections.items():
            connection.disconnect()  # its reply may yet come, and must not be taken for another's
            node.close()
        raise
    for node, connection in connections.items():
        node.give_back(connection)
    return replies


def _is_open(connection: Any) -> bool:
    try:
        return connection.is_connected and not connection.can_read()
    except RedisError:
        return False


def _reply(connection: Any, wait: float) -> Any:
    try:
        if wait == connection.socket_timeout:
            return connection.read_response()
        return connection.read_response(timeout=wait)
    except ResponseError as error:
        return error
