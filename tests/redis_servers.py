"""Real Redis and Valkey servers on loopback, for tests and benchmarks.

    url = shared(request, "cluster").url     # one for the whole session: use a unique application name
    with Server("--maxmemory", "2mb") as server:    # or Sentinels() or Cluster(): your own, to break
        server.pause()

Each has `.url`, `.servers` and `.primary(key)`. `.ci/install/redis` installs the programs.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

SECRET = "a secret for tests"
PATIENT = "timeout=10"
"""A URL option for tests that are not about outages, so that a busy machine does not cause one."""

_INSTALLED = Path(__file__).parent.parent / ".servers"


def program(flavor):
    name = f"{flavor}-server"
    found = shutil.which(name, path=f"{_INSTALLED / flavor / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed; run .ci/install/redis")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    """Poll until it gives something true. A server that does not answer yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise TimeoutError(f"still false after {seconds} s: {condition}")


class Deployment(ExitStack):
    """Starts on entering, and kills its servers on leaving."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def add_server(self, *options, **settings):
        self.servers.append(self.enter_context(Server(*options, flavor=self.flavor, **settings)))
        return self.servers[-1]


class Server(Deployment):
    """One node. It keeps an append-only file, so it can hold a ledger, unless the options say otherwise."""

    def __init__(self, *options, flavor="redis", password=None, config=""):
        super().__init__()
        self.program, self.port, self.servers = program(flavor), free_port(), [self]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.options = [*map(str, options), *(["--requirepass", password] if password else [])]
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, socket_timeout=5, retry=Retry(NoBackoff(), 1)
        )
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="freshcall-redis-")))
        (self.folder / "server.conf").write_text(
            f'bind 127.0.0.1\nport {self.port}\nlogfile log\nsave ""\n'
            + (config or "appendonly yes\nrepl-diskless-sync-delay 0\n")
        )
        self.process = None
        self.callback(self.client.close)
        self.callback(self.kill)

    def start(self):
        """Also after `kill`, on the same port and files."""
        self.process = subprocess.Popen([self.program, "server.conf", *self.options], cwd=self.folder)
        until(lambda: self.process.poll() is not None or self.client.ping())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def primary(self, key=""):
        return self

    def is_in_sync(self):
        return self.client.info("replication").get("master_link_status") == "up"


class Sentinels(Deployment):
    """A primary, its replica, and the sentinels that watch them as "main"."""

    def __init__(self, sentinels=3, down_after=1.0, flavor="redis", password=None):
        super().__init__()
        self.count, self.down_after, self.flavor, self.password = sentinels, down_after, flavor, password
        self.servers = []

    def start(self):
        options = ["--masterauth", self.password] if self.password else []
        primary = self.add_server(*options, password=self.password)
        replica = self.add_server(*options, "--replicaof", "127.0.0.1", primary.port, password=self.password)
        until(replica.is_in_sync)
        config = (
            f"sentinel monitor main 127.0.0.1 {primary.port} {self.count // 2 + 1}\n"
            f"sentinel down-after-milliseconds main {self.down_after * 1000:.0f}\n"
            "sentinel failover-timeout main 3000\n"
        ) + (f"sentinel auth-pass main {self.password}\n" if self.password else "")
        self.sentinels = [self.add_server("--sentinel", config=config) for _ in range(self.count)]
        until(lambda: all(map(self._knows_everyone, self.sentinels)))
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{f':{self.password}@' if self.password else ''}{hosts}/main"

    def _knows_everyone(self, sentinel):
        state = sentinel.client.info("sentinel")["master0"]
        return state["slaves"] == 1 and state["sentinels"] == self.count

    def primary(self, key=""):
        _, port = self.sentinels[-1].client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
        return next(server for server in self.servers if server.port == int(port))


class Cluster(Deployment):
    """Three primaries. Its URL is a plain one, to the first."""

    def __init__(self, node_timeout=15.0, flavor="redis"):
        super().__init__()
        self.node_timeout, self.flavor, self.servers = node_timeout, flavor, []

    def start(self):
        for first, last in [(0, 5460), (5461, 10922), (10923, 16383)]:
            node = self._add_node()
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.servers))
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
        self._introduce()
        self.url = self.servers[0].url

    def add_replica(self, primary):
        replica = self._add_node()
        self._introduce()
        replica.client.execute_command("CLUSTER", "REPLICATE", self.name_of(primary))
        until(replica.is_in_sync)
        until(lambda: all(b"slave" in self._ask(server, "NODES") for server in self.servers))
        return replica

    def primary(self, key="", asking=None):
        """The node that has the key."""
        slot, ranges = key_slot(key.encode()), self._ask(asking or self.servers[0], "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def name_of(self, server):
        return self._ask(server, "MYID")

    def _add_node(self):
        bus = free_port()
        options = ["--cluster-port", bus, "--cluster-node-timeout", round(self.node_timeout * 1000)]
        node = self.add_server("--cluster-enabled", "yes", *options)
        node.bus = bus
        return node

    def _introduce(self):
        for place, node in enumerate(self.servers):
            for other in self.servers[:place]:
                self._ask(node, "MEET", "127.0.0.1", other.port, other.bus)
        until(lambda: all(map(self._is_ready, self.servers)))

    def _is_ready(self, node):
        nodes = self._ask(node, "NODES")
        knows_all = nodes.count(b"\n") == len(self.servers) and b"handshake" not in nodes
        return knows_all and b"cluster_state:ok" in self._ask(node, "INFO")

    def _ask(self, node, *words):
        return node.client.execute_command("CLUSTER", *words)


DEPLOYMENTS = {
    "redis": Server,
    "valkey": lambda: Server(flavor="valkey"),
    "sentinel": lambda: Sentinels(sentinels=1, down_after=60),
    "cluster": lambda: Cluster(node_timeout=60),
}
_running = {}


def shared(request, kind="redis"):
    """Started on first use and kept until the test session ends. Do not flush, pause or reconfigure it."""
    if kind not in _running:
        _running[kind] = DEPLOYMENTS[kind]().__enter__()
        request.config.add_cleanup(lambda: _running.pop(kind).close())
    return _running[kind]
