"""`python -m benchmarks` prints the matrix. `python -m benchmarks TOPIC [ARGUMENTS]` runs one topic."""

import os
import platform
import subprocess
import sys
from pathlib import Path

MATRIX = ["library", "redis", "proxy", "http", "adapters"]


def topics():
    files = Path(__file__).parent.glob("[a-z]*.py")
    return sorted(file.stem for file in files if 'if __name__ == "__main__":' in file.read_text("utf-8"))


def run(topic, *arguments):
    """In a process of its own, so that no topic inherits another's threads and heap."""
    print(f"## {topic}\n", flush=True)
    if status := subprocess.call([sys.executable, "-m", f"benchmarks.{topic}", *arguments]):
        sys.exit(status)


def main(arguments):
    if arguments and arguments[0] not in topics():
        sys.exit(f"There is no topic {arguments[0]!r}. Choose from {', '.join(topics())}.")
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores\n", flush=True)
    for command in [arguments] if arguments else [[topic] for topic in MATRIX]:
        run(*command)


if __name__ == "__main__":
    main(sys.argv[1:])
