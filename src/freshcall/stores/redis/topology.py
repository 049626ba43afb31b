"""Which server has which key: one node, a primary that sentinels name, or a cluster.

A primary that has been replaced may not know it for seconds, and goes on answering. So its word is not
taken for who the primary is. A *witness* says so (a sentinel, or another node of the cluster), and is
believed for `TRUST` seconds. A promoted replica answers only after `HANDOVER`, when all have moved over.
"""

import math
import time
from bisect import bisect_right
from typing import Any

from redis import RedisError
from redis.crc import key_slot

from freshcall.core.errors import StoreDown, WrongStore
from freshcall.stores.redis.node import Node
from freshcall.stores.redis.url import Address, Target

TRUST = 0.5
HANDOVER = 2 * TRUST
"""The other half is for the news to reach every witness."""


class Single:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._nodes: dict[Address, Node] = {}

    def node_for(self, key: str, wait: float) -> Node:
        return self._node(self._target.addresses[0])

    def primaries(self, wait: float) -> list[Node]:
        return [self.node_for("", wait)]

    def forget(self) -> None:
        """After a server has said that it is the wrong one to ask."""
        self.close()  # its name may lead elsewhere by now

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.close()

    def _node(self, address: Address) -> Node:
        return self._nodes.get(address) or self._nodes.setdefault(
            address, Node(address, self._target, self._target.login)
        )


class Witnessed(Single):
    """Keeps a map from slots to primaries for no longer than `TRUST`."""

    def __init__(self, target: Target, witnesses: list[Node]) -> None:
        super().__init__(target)
        self._witnesses = witnesses
        self._map: tuple[float, float, list[int], list[Node]] = (-math.inf, -math.inf, [], [])

    def node_for(self, key: str, wait: float) -> Node:
        starts, owners = self._current(wait)
        return owners[bisect_right(starts, key_slot(key.encode())) - 1] if len(owners) > 1 else owners[0]

    def primaries(self, wait: float) -> list[Node]:
        return list(dict.fromkeys(self._current(wait)[1]))

    def forget(self) -> None:
        self._map = (-math.inf, -math.inf, [], [])

    def close(self) -> None:
        super().close()
        for witness in self._witnesses:
            witness.close()

    def _current(self, wait: float) -> tuple[list[int], list[Node]]:
        monotonic, wall, starts, owners = self._map
        if time.monotonic() < monotonic + TRUST and time.time() < wall + TRUST:
            return starts, owners
        monotonic, wall = time.monotonic(), time.time()
        ranges = self._hear_witnesses(monotonic + wait)
        starts, owners = [start for start, _ in ranges], [self._node(address) for _, address in ranges]
        self._map = monotonic, wall, starts, owners
        return starts, owners

    def _hear_witnesses(self, deadline: float) -> list[tuple[int, Address]]:
        *others, last = self._witnesses
        for witness in others:
            try:
                return self._hear(witness)
            except (RedisError, StoreDown):
                self._witnesses = [each for each in self._witnesses if each is not witness] + [witness]
                if time.monotonic() >= deadline:
                    raise
        return self._hear(last)

    def _hear(self, witness: Node) -> list[tuple[int, Address]]:
        """The first slot of each range, in order, with its primary."""
        raise NotImplementedError


class Sentinel(Witnessed):
    def __init__(self, target: Target) -> None:
        super().__init__(target, [Node(each, target, target.sentinel_login) for each in target.addresses])

    def _hear(self, witness: Node) -> list[tuple[int, Address]]:
        primary = witness.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._target.service)
        if not primary:
            raise WrongStore(f"the sentinels watch no primary named {self._target.service!r}")
        return [(0, (primary[0].decode(), int(primary[1])))]


class Cluster(Witnessed):
    def __init__(self, target: Target, home: str) -> None:
        super().__init__(target, [])
        self._witnesses = [self._node(address) for address in target.addresses]
        self._home = key_slot(home.encode())
        self._home_owner: Address | None = None

    def _hear_witnesses(self, deadline: float) -> list[tuple[int, Address]]:
        expected, ranges = self._home_owner, super()._hear_witnesses(deadline)
        # A new owner of the stamp record may have spoken for itself. By now it is last in line.
        return ranges if self._home_owner == expected else super()._hear_witnesses(deadline)

    def _hear(self, witness: Node) -> list[tuple[int, Address]]:
        def address(server: Any) -> Address:
            return server[0].decode() if server[0] else witness.address[0], server[1]

        ranges = sorted(witness.ask("CLUSTER", "SLOTS"), key=lambda each: each[0])
        home = [address(owner) for first, last, owner, *_ in ranges if first <= self._home <= last]
        if not home:
            raise StoreDown("the cluster has no node for some of its slots")
        members = [address(server) for _, _, *servers in ranges for server in servers]
        self._line_up(members, home[0])
        self._home_owner = home[0]
        return [(first, address(owner)) for first, _, owner, *_ in ranges]

    def _line_up(self, members: list[Address], home: Address) -> None:
        """Those that answered stay in front. The URL's are kept, since they may be names that move."""
        wanted = dict.fromkeys([*members, *self._target.addresses])
        known = [witness.address for witness in self._witnesses if witness.address in wanted]
        ordered = sorted(
            dict.fromkeys([*known, *wanted]), key=lambda each: (each == home, each not in members)
        )
        self._witnesses = [self._node(each) for each in ordered]


def discover(target: Target, home: str) -> Single:
    """`home` is a key of the stamp record."""
    if target.kind == "sentinel":
        return Sentinel(target)
    if target.kind == "cluster":
        return Cluster(target, home)
    single = Single(target)
    about = single.node_for(home, target.timeout).ask("INFO", "server")
    if b"_mode:standalone" in about:
        return single
    single.close()
    if b"_mode:sentinel" in about:
        raise WrongStore("this is a sentinel; write redis+sentinel://host:port/NAME, with its primary's name")
    return Cluster(target, home)
