"""One server, and the exchange of commands with several at once.

The connections are redis-py's, but its clients and pools are left out: they may send a command twice, they
take longer than the round trip itself, and they cannot ask two nodes at once.
"""

import os
from collections.abc import Mapping
from typing import Any

from hiredis import pack_command
from redis import Connection, ResponseError, SSLConnection

from freshcall.stores.redis.pool import Pool
from freshcall.stores.redis.url import Address, Target

Words = tuple[Any, ...]

_FIRST_WAIT = 2.0
"""For the first connection, which also loads certificates and finds DNS cold. A dead server fails sooner."""
_CHUNK = 1 << 18  # the timeout is for each, so that a large value is not taken for an outage


class Node:
    def __init__(self, address: Address, target: Target, login: Mapping[str, Any]) -> None:
        self.address = address
        self._kind: Any = Connection if target.tls is None else SSLConnection
        self._timeout = target.timeout
        self._settings = {**login, **(target.tls or {}), "socket_timeout": target.timeout}
        self._pool, self._is_new = Pool(self._connect), True

    def ask(self, *words: bytes | str | int) -> Any:
        """One command, with the short timeout. An error reply is raised."""
        [reply] = exchange([(self, words)], self._timeout)
        if isinstance(reply, ResponseError):
            raise reply
        return reply

    def take(self, wait: float, for_a_write: bool) -> Any:
        if self._pool.pid != os.getpid():
            self._pool = Pool(self._connect)
        if not self._is_new:
            return self._pool.take(wait, for_a_write)
        try:
            return self._pool.take(max(wait, _FIRST_WAIT), for_a_write)
        finally:
            self._is_new = False

    def give_back(self, connection: Any) -> None:
        self._pool.give_back(connection)

    def close(self) -> None:
        self._pool.close()  # after a fork, this leaves the parent's ends alone

    def _connect(self) -> Any:
        connection = self._kind(
            host=self.address[0],
            port=self.address[1],
            socket_connect_timeout=self._timeout,
            protocol=2,  # with no driver_info either, a new connection needs no greeting
            driver_info=None,
            **self._settings,
        )
        connection.connect()
        return connection


def exchange(commands: list[tuple[Node, Words]], wait: float, for_a_write: bool = True) -> list[Any]:
    """Send all, then read all: one round trip. Error replies are returned, and nothing is sent twice."""
    packets: dict[Node, bytes] = {}
    for node, words in commands:
        packets[node] = packets.get(node, b"") + pack_command(words)
    connections: dict[Node, Any] = {}
    try:
        for node, packet in packets.items():
            connection = connections[node] = node.take(wait, for_a_write)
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


def _reply(connection: Any, wait: float) -> Any:
    try:
        if wait == connection.socket_timeout:
            return connection.read_response()
        return connection.read_response(timeout=wait)
    except ResponseError as error:
        return error
