"""Whether the store can keep its promises. A lost cache only costs misses; a lost ledger does harm."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from freshcall.checklist.findings import Finding, Level
from freshcall.checklist.survey import Survey
from freshcall.core.policy import WritePolicy
from freshcall.stores import sqlite_path

_TEMPORARY = (tempfile.gettempdir(), "/tmp", "/dev/shm", "/run")


def findings(facts: Survey) -> Iterator[Finding]:
    config, store = facts.config, facts.store
    has_writes = any(type(tool.policy) is WritePolicy for tool in facts.tools)
    level: Level = "error" if has_writes else "warning"
    ledger = config.ledger or config.store or ""
    if store.down:
        fix = "Start it, or mend `store`. Until then nothing is reused, and writes with an ID are refused."
        yield Finding("store", "error", "store", f"It cannot be reached: {store.down.rstrip('.')}.", fix)
    elif store.weakness:
        problem, _, fix = store.weakness.partition("; ")
        problem += ", so writes with an operation ID are refused."
        yield Finding("store", level, "store", problem, f"{fix[:1].upper()}{fix[1:]}.")
    if "memory://" in (config.store, ledger):
        forgotten = (
            "a restart forgets which writes ran" if ledger == "memory://" else "no other sees its stamps"
        )
        problem = f"memory:// covers one process, and {forgotten}."
        fix = 'Use store = "sqlite:///state.db" on one machine, or Redis on several.'
        yield Finding("store", level if ledger == "memory://" else "warning", "store", problem, fix)
    elif has_writes and (file := sqlite_path(ledger)) and _is_temporary(file):
        problem = f"The ledger is in a temporary folder ({file.resolve().parent}), which may be emptied."
        yield Finding("store", "warning", "store", problem, "Move it to a folder that lasts.")


def _is_temporary(file: Path) -> bool:
    return any(file.resolve().is_relative_to(Path(folder).resolve()) for folder in _TEMPORARY)
