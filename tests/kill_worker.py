"""Sends every operation that its log has no answer for yet. test_kill.py starts it, and kills it."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from freshcall import Caller, Gateway, Refused

OPERATIONS = 1000


def append(path, *fields):
    """One write to the end of a file, which a kill cannot tear or take back."""
    with open(path, "ab", buffering=0) as file:
        file.write(" ".join(map(str, fields)).encode() + b"\n")


def lines(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def open_shop(folder, clock=None):
    gateway = Gateway("shop", f"sqlite:///{folder}/state.db", caller=Caller("acme", "ann"), clock=clock)

    # The timeout also bounds the wait for a first run whose worker is dead.
    @gateway.write(changes="order:{number}", timeout=0.25)
    def refund(number):
        reference = os.urandom(8).hex()
        time.sleep(0.002)
        append(folder / "origin", number, reference)
        time.sleep(0.002)
        return reference

    return gateway


def send(gateway, number):
    return gateway.call("refund", {"number": number}, operation_id=f"op-{number}")


def main(folder, log):
    gateway = open_shop(folder)

    def answer(number):
        reply = ["unsure"]
        with suppress(Refused, TimeoutError):
            result = send(gateway, number)
            reply = ["unrecorded" if result.reason else result.status, result.value]
        append(log, number, *reply)

    answered = {int(line[0]) for line in lines(log)}
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(answer, sorted(set(range(OPERATIONS)) - answered)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
