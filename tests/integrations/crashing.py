"""Resumes a saved run, and dies: after one of its two writes is on record, and in the middle of the other."""

import asyncio
import os
import sys
from pathlib import Path

from freshcall import Gateway
from tests.faults import eventually
from tests.integrations.script import POLICIES, call, host_class

CALLS = [
    call("refund", "call_Qk3vX9mB7tLz2RwY5nHc8dJa", order_id="A1"),
    call("refund", "call_Fp6sT1gV4yNe0KuM9bZx3WqC", order_id="A2"),
]
CRASHED = 9


def open_shop(framework, folder, clock=None, crashes=False):
    gateway = Gateway("shop", f"sqlite:///{folder}/state.db", clock=clock)

    def refund(order_id: str) -> str:
        """Pay an order back."""
        with open(folder / "paid", "a") as paid:
            paid.write(f"{order_id}\n")
        if crashes and order_id == "A2":
            eventually(lambda: list(gateway.operations.find(state="succeeded")))
            os._exit(CRASHED)
        return f"paid by process {os.getpid()}"

    return host_class(framework)(gateway, [refund], POLICIES)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    host = open_shop(sys.argv[1], folder, crashes=True)
    asyncio.run(host.resume("ann", CALLS, (folder / "saved").read_bytes()))
