"""Two `freshcall serve` replicas in front of one upstream, and traffic that checks what they answer."""

import itertools
import json
import subprocess
import threading
from collections import Counter
from contextlib import AsyncExitStack, ExitStack

from tests.server.registers import call, config_in, journal, over_http, value
from tests.server.serving import HANDSHAKE, MODERN, bearer, eventually, mcp_client, serve

TENANTS = ("acme", "globex")
_values = map(str, itertools.count(1))


class Replicas(ExitStack):
    def __init__(self, folder, store):
        super().__init__()
        self.folder, self.store = folder, store

    def __enter__(self):
        with ExitStack() as started:
            upstream = started.enter_context(over_http(self.folder))
            self.config = config_in(self.folder, upstream.url, self.store)
            self.upstream, self.both = upstream, [started.enter_context(self.another()) for _ in range(2)]
            self.push(started.pop_all())
        return self

    def another(self):
        return serve("--config", self.config)


def curl(url, who, tool, **arguments):
    command = ["curl", "--silent", "--fail-with-body", "--noproxy", "*", f"{url}/v1/tools/{tool}"]
    command += ["-H", f"Authorization: {who['Authorization']}", "-d", json.dumps(arguments)]
    reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return reply["status"], reply["value"]["is"]


async def write_here_read_there(replicas, rounds):
    """Each round makes sure that one replica has a hit, writes through the other, and reads at once.

    The tenants use the same user name and key. The ways to write and to read take turns.
    """
    tally = Counter()
    async with AsyncExitStack() as stack:

        async def way(kind, replica, who):
            client = kind != "curl" and await stack.enter_async_context(mcp_client(replica.url, who, kind))

            async def use(tool, **arguments):
                if not client:
                    return curl(replica.url, who, tool, key="k", **arguments)
                result = await client.call_tool(tool, {"key": "k", **arguments})
                return result.meta["freshcall/result"]["status"], json.loads(result.content[0].text)["is"]

            return use

        kinds = (MODERN, HANDSHAKE, "curl")
        ways = {
            (tenant, side, kind): await way(kind, replica, bearer("ann", tenant))
            for tenant in TENANTS
            for side, replica in enumerate(replicas.both)
            for kind in kinds
        }
        latest, turns = {}, itertools.cycle(itertools.product(kinds, kinds, (0, 1), TENANTS))
        for writing, reading, side, tenant in itertools.islice(turns, rounds):
            read, write = ways[tenant, 1 - side, reading], ways[tenant, side, writing]
            await read("get")
            status, before = await read("get")
            tally["was a hit before"] += status == "hit"
            tally["was wrong before"] += tenant in latest and before != latest[tenant]
            latest[tenant] = next(_values)
            await write("put", value=latest[tenant])
            tally["saw the write"] += (await read("get"))[1] == latest[tenant]
    return tally


class Traffic:
    """For each tenant a writer of rising values, who sends each operation to both replicas, and two readers.

    A read is wrong if it is below a value that was acknowledged before it began, or is another tenant's.
    """

    def __init__(self, replicas):
        self._replicas, self._stop = replicas, threading.Event()
        self._key = f"k{next(_values)}"
        self._acknowledged, self._sent = dict.fromkeys(TENANTS, 0), {tenant: {0} for tenant in TENANTS}
        self.seen, self.faults = Counter(), []
        jobs = [(self._write, tenant) for tenant in TENANTS]
        jobs += [(self._read, tenant, side) for tenant in TENANTS for side in (0, 1)]
        self._threads = [threading.Thread(target=self._repeat, args=job) for job in jobs]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *details):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for(self, *statuses):
        """Until each of them has been seen several times more."""
        before = self.seen.copy()
        eventually(lambda: self.faults or all(self.seen[each] >= before[each] + 8 for each in statuses))

    def run_twice(self):
        ours = {str(number) for sent in self._sent.values() for number in sent}
        return [
            each
            for each, runs in Counter(journal(self._replicas.folder)).items()
            if runs > 1 and each in ours
        ]

    def _repeat(self, step, *arguments):
        while not self._stop.wait(0.005):
            try:
                step(*arguments)
            except Exception as error:
                self.faults.append(error)

    def _send(self, side, tenant, *request, **arguments):
        http = self._replicas.both[side].http
        return call(http, bearer("ann", tenant), *request, key=self._key, **arguments)

    def _write(self, tenant):
        number = next(_values)
        self._sent[tenant].add(int(number))
        for side in (0, 1) if self.seen["executed"] % 2 else (1, 0):
            response = self._send(side, tenant, "put", number, value=number)
            assert response.status_code in (200, 409, 503), response.text
            self.seen[response.json().get("code") or response.json()["status"]] += 1
            if response.status_code == 200:
                self._acknowledged[tenant] = int(number)
        self._stop.wait(0.05)  # so that there is time for hits

    def _read(self, tenant, side):
        floor = self._acknowledged[tenant]
        response = self._send(side, tenant, "get")
        number = int(value(response) or 0)
        assert number >= floor and number in self._sent[tenant], (floor, response.text)
        self.seen[response.json()["status"]] += 1
