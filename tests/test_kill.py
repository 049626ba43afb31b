"""Promise 5 with real processes, a real SQLite file and SIGKILL."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from freshcall.core.errors import OutcomeUnknown
from freshcall.testing import FakeClock
from tests import kill_worker
from tests.kill_worker import OPERATIONS, lines, open_shop, send

WORKERS = 8
KILLS = 50


def race(folder, logs):
    """Kills come by progress and not by the clock, so a busy machine gets as many."""
    random = Random(1)
    due = sorted(random.sample(range(OPERATIONS * 9 // 10), KILLS), reverse=True)

    def start(log):
        return subprocess.Popen([sys.executable, kill_worker.__file__, folder, log])

    workers = [start(log) for log in logs]
    try:
        while due and any(worker.poll() is None for worker in workers):
            time.sleep(random.uniform(0, 0.02))
            if len(lines(folder / "origin")) > due[-1]:
                place = random.randrange(WORKERS)
                assert workers[place].poll() in (None, 0)
                workers[place].kill()
                workers[place].wait()
                workers[place] = start(logs[place])
                due.pop()
        assert [worker.wait() for worker in workers] == [0] * WORKERS
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def repeat_all(gateway):
    def repeat(number):
        try:
            result = send(gateway, number)
        except OutcomeUnknown:
            return "unknown", None
        return result.status, result.value

    with ThreadPoolExecutor(8) as threads:
        return {str(number): reply for number, reply in enumerate(threads.map(repeat, range(OPERATIONS)))}


@pytest.mark.timeout(400)
def test_killed_workers_run_each_operation_at_most_once(tmp_path):
    logs = [tmp_path / f"log-{place}" for place in range(WORKERS)]
    race(tmp_path, logs)
    answers = [line for log in logs for line in lines(log)]
    assert len(answers) == WORKERS * OPERATIONS

    # Later, when the dead workers' claims count as abandoned.
    with open_shop(tmp_path, FakeClock(time.time() + 3600)) as gateway:
        repeats = repeat_all(gateway)

    runs = lines(tmp_path / "origin")
    assert [number for number, times in Counter(number for number, _ in runs).items() if times > 1] == []
    references = dict(runs)
    for number, status, *reference in answers:
        if status != "unsure":
            assert reference == [references[number]]
            assert repeats[number][0] in ("replayed", "unknown")
        if status in ("executed", "replayed"):
            assert repeats[number] == ("replayed", references[number])
    ends = Counter(str(status) for status, _ in repeats.values())
    print(f"{len(runs)} runs at the origin; on repeating: {dict(ends)}")
    assert ends["unknown"], "no kill struck in the middle of an operation"
    assert ends["replayed"] > OPERATIONS // 2
