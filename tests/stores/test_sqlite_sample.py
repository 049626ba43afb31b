"""What earlier versions left in SQLite must open whole.

`python -m tests.stores.test_sqlite_sample` writes the sample of a new format.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from freshcall.stores.sqlite.state import FORMAT
from tests.stores.history import SAMPLES, assert_whole, make_history, open_shop

PRAGMAS = ("journal_mode", "application_id", "user_version")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_whole(version, tmp_path):
    stored, runs = json.loads((SAMPLES / f"sqlite-{version}.json").read_text("ascii")), []
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.executescript("\n".join(stored["statements"]))
    with open_shop(f"sqlite:///{tmp_path}/state.db", runs) as gateway:
        gateway.invalidate(tag="order:seen")
        assert_whole(gateway, runs, stored["receipt"])


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        values = [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in PRAGMAS]
        return [*map("PRAGMA {} = {};".format, PRAGMAS, values), *connection.iterdump()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with open_shop(f"sqlite:///{folder}/state.db", []) as gateway:
            receipt = make_history(gateway)
        sample = {"receipt": receipt, "statements": dump(Path(folder, "state.db"))}
    with (SAMPLES / f"sqlite-{FORMAT}.json").open("x", encoding="ascii") as file:
        print(json.dumps(sample, indent=1), file=file)
