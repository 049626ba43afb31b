"""A shop under load from several gateways, which keeps the truth to judge them by."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

from freshcall import Caller, Gateway, Refused
from tests.redis_servers import SECRET, until

ANN = Caller(tenant="acme", user="ann")
ORDERS = 8


class Shop(ExitStack):
    """The origin. An order is the number of times that it has been changed."""

    def __init__(self):
        super().__init__()
        self.orders, self.runs, self._lock = Counter(), Counter(), threading.Lock()

    def gateway(self, url, name="shop", **settings):
        """Stands for another process."""
        gateway = self.enter_context(Gateway(name, url, **{"secret": SECRET, "caller": ANN} | settings))

        @gateway.read(ttl="1h", depends_on=["order:{number}"])
        def get(number):
            return self.orders[number]

        @gateway.write(changes=["order:{number}"])
        def change(number, ticket=None):
            with self._lock:
                self.runs[ticket] += 1
                self.orders[number] += 1
                return self.orders[number]

        gateway.get, gateway.change = get, change
        return gateway


class Load(Shop):
    """Each gateway reads, writes without IDs, and races the others to run each operation ID."""

    def __init__(self, url, gateways=3):
        super().__init__()
        self.gateways = [self.gateway(url) for _ in range(gateways)]
        self.statuses, self.errors, self.wrong = Counter(), [], []
        self.outdated_while_cut_off = 0
        self._stamped, self._returned = Counter(), Counter()
        """The latest version of each order whose write has returned: with its stamps taken, and at all."""
        self._ticket, self._tickets_in_fault = 0, set()
        self._latest_tickets = dict.fromkeys(self.gateways, 0)
        self._done = threading.Event()

    def __enter__(self):
        for gateway, work in itertools.product(self.gateways, (self._read, self._write, self._operate)):
            thread = threading.Thread(target=self._repeat, args=(work, gateway), daemon=True)
            thread.start()
            self.callback(thread.join)
        self.callback(self._done.set)
        self.wait_until_healthy()
        self._left_epochs = self._epochs()
        return self

    def wait_until_healthy(self):
        before = self.statuses.copy()
        wanted = [(gateway, status) for gateway in self.gateways for status in ("hit", "miss")] + [
            "operation"
        ]
        until(lambda: self.errors or all(self.statuses[each] > before[each] + 3 for each in wanted))

    def wait_for_a_new_epoch(self):
        """Health alone does not show that a failover is over: the old primary may be the one answering."""
        until(lambda: not self._epochs() & self._left_epochs)
        self.wait_until_healthy()
        self._left_epochs |= self._epochs()

    def wait_for_bypasses(self):
        before = self.statuses.copy()
        until(
            lambda: all(self.statuses[each, "bypass"] > before[each, "bypass"] + 20 for each in self.gateways)
        )

    @contextmanager
    def fault(self):
        first = min(self._latest_tickets.values())  # a gateway may be far behind with its repeat
        yield
        self._tickets_in_fault.update(range(first, self._ticket + 1))
        returned = self._returned.copy()
        self.wait_until_healthy()
        with self._lock:  # the stamps that were owed must have arrived by now
            self._stamped |= Counter({number: returned[number] for number in range(ORDERS)})
        self.wait_until_healthy()

    def run_twice(self):
        """The operations that did: those under way during a fault, and the rest."""
        twice = {ticket for ticket, runs in self.runs.items() if runs > 1 and ticket is not None}
        return twice & self._tickets_in_fault, twice - self._tickets_in_fault

    def _epochs(self):
        return {gateway.engine.link.view.epoch for gateway in self.gateways}

    def _repeat(self, work, gateway):
        chance = random.Random(f"{work.__name__}{self.gateways.index(gateway)}")
        while not self._done.is_set():
            try:
                work(gateway, chance.randrange(ORDERS))
            except Exception as error:
                self.errors.append(error)

    def _read(self, gateway, number):
        stamped, returned, own = (
            self._stamped[number],
            self._returned[number],
            self._returned[gateway, number],
        )
        result = gateway.get.call(number)
        self.statuses[gateway, result.status] += 1
        if result.value < max(stamped, own):
            self.wrong.append(result)
        self.outdated_while_cut_off += result.value < returned
        time.sleep(0.001)

    def _write(self, gateway, number):
        self._note(gateway, number, gateway.change.call(number))
        time.sleep(0.05)

    def _operate(self, gateway, _):
        ticket = self._latest_tickets[gateway] = self._ticket
        with suppress(Refused):
            result = gateway.change.using(operation_id=f"op-{ticket}").call(ticket % ORDERS, ticket)
            self.statuses["operation"] += result.status == "executed"
            self._note(gateway, ticket % ORDERS, result)
        with self._lock:
            self._ticket = max(self._ticket, ticket + 1)
        time.sleep(0.02)

    def _note(self, gateway, number, result):
        with self._lock:
            for key in (number, (gateway, number)):
                self._returned[key] = max(self._returned[key], result.value)
            if result.reason is None:
                self._stamped[number] = max(self._stamped[number], result.value)
