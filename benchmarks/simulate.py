"""How long `freshcall simulate` takes beside only reading and parsing the log, and how that grows.

    python -m benchmarks.simulate [LOG --policy FILE]

LOG is JSON Lines, one conversation a line, and is repeated under new names to make it longer. Without it the
log is made up, with no prose between the calls, which is the hardest case. Both sides are whole processes.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_table
from tests.simulate import worlds

ROUNDS = 3
ONLY_PARSE = "import gzip, json, sys\nfor line in gzip.open(sys.argv[1]): json.loads(line)"


def write_copies(records, copies, path):
    with gzip.open(path, "wt", compresslevel=6) as file:
        for copy in range(copies):
            for record in records:
                renamed = {name: f"{record[name]}/{copy}" for name in ("id", "user") if name in record}
                print(json.dumps(record | renamed), file=file)


def cost(*command):
    """Processor seconds and peak MiB, which a busy machine hardly changes."""
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def row(log, policy, copies):
    simulate = ["-m", "freshcall", "simulate", log, "--json"]
    rounds = [(cost("-c", ONLY_PARSE, log), cost(*simulate, "--config", policy)) for _ in range(ROUNDS)]
    (parsing, _), (simulating, memory) = map(min, zip(*rounds, strict=True))
    suggesting, _ = cost(*simulate, "--suggest", log.with_name(f"{copies}.toml"))
    return f"x{copies}", parsing, simulating, simulating / parsing, memory, suggesting


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", nargs="?", type=Path)
    parser.add_argument("--policy", type=Path, help="by default, the suggested one")
    options = parser.parse_args()
    if options.log:
        with (gzip.open if options.log.suffix == ".gz" else open)(options.log) as file:
            records = list(map(json.loads, file))
    else:
        records = worlds.chat(worlds.Library(seed=0).talks(150))
    with tempfile.TemporaryDirectory() as folder:
        log, policy, rows = Path(folder, "log.jsonl.gz"), options.policy, []
        for copies in (3, 30):
            write_copies(records, copies, log)
            if not policy:
                cost("-m", "freshcall", "simulate", log, "--suggest", policy := Path(folder, "policy.toml"))
            rows.append(row(log, policy, copies))
    print_table(["Log", "Parse (s)", "Simulate (s)", "Ratio", "Peak MiB", "With --suggest (s)"], rows)


if __name__ == "__main__":
    main()
