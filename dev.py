"""Set up a checkout and run something in it. Needs only Python 3.11 or later.

python dev.py demo [home]     the demo, or any other freshcall command
python dev.py test [ARGS]     the tests
python dev.py lint            ruff, mypy and import-linter
python dev.py bench [TOPIC]   the benchmarks
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

TASKS = {
    "test": ("[dev]", [["pytest"]]),
    "lint": ("[dev]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": ("[bench]", [["python", "-m", "benchmarks"]]),
}


def install(extras: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    done = ENVIRONMENT / f"installed{extras}-{wanted}"
    if not done.exists():
        print(f"Installing freshcall{extras} into {ENVIRONMENT} ...", file=sys.stderr)
        if not PROGRAMS.exists():
            venv.create(ENVIRONMENT, with_pip=True)
        run(["python", "-m", "pip", "install", "--quiet", "--editable", f".{extras}"])
        done.touch()


def run(command: list[str]) -> None:
    path = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", "")])
    program, *arguments = command
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env=os.environ | {"PATH": path}):
        sys.exit(status)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("freshcall needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    task, *arguments = sys.argv[1:]
    extras, commands = TASKS.get(task, ("", [["freshcall", task]]))
    install(extras)
    for command in commands:
        run(command + arguments)


if __name__ == "__main__":
    main()
