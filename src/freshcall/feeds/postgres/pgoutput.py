"""Reads PostgreSQL's logical replication messages (`pgoutput`, protocol 1) into changes. No I/O."""

import struct
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from freshcall.feeds.postgres.tables import Table, Values
from freshcall.feeds.protocol import Changed

MOST_ROWS = 1000
"""A transaction that changes more rows of a table outdates that table's whole families."""

_YEAR_2000 = 946_684_800


class Begin(NamedTuple):
    transaction: int


class Decoder:
    def __init__(self, tables: Mapping[int, Table], exact_types: Mapping[int, bool]) -> None:
        """Both are by OID. `exact_types` are those with one spelling, and say whether they are booleans.

        A value of another type, such as a timestamp or a numeric, counts as not known.
        """
        self._tables, self._exact_types = tables, exact_types
        self._columns: dict[int, list[tuple[str, int]]] = {}
        self._rows: Counter[int] = Counter()
        self._at: float | None = None

    def read(self, message: bytes) -> list[Changed] | Begin:
        try:
            return self._read(message)
        except (struct.error, LookupError, ValueError):
            return [Changed()]

    def _read(self, message: bytes) -> list[Changed] | Begin:
        kind = message[0]
        if kind == ord("B"):
            _, microseconds, transaction = struct.unpack_from("!QqI", message, 1)
            self._rows, self._at = Counter(), _YEAR_2000 + microseconds / 1e6
            return Begin(transaction)
        if kind in b"COY":  # commit, origin, type
            return []
        (number,) = struct.unpack_from("!I", message, 1)
        if kind == ord("T"):
            truncated = struct.unpack_from(f"!{number}I", message, 6)
            tables = [self._tables[oid] for oid in truncated if oid in self._tables]
            return [change for table in tables for change in table.changed({}, self._at)]
        if kind not in b"RIUD":
            raise ValueError(kind)
        if number not in self._tables:
            return []
        if kind == ord("R"):
            self._columns[number] = _columns(message)
            return []
        self._rows[number] += 1
        table, rows = self._tables[number], self._rows[number]
        if rows > MOST_ROWS:
            return table.changed({}, self._at) if rows == MOST_ROWS + 1 else []
        return [change for row in self._versions(message, number) for change in table.changed(row, self._at)]

    def _versions(self, message: bytes, oid: int) -> list[Values]:
        """The old row, if it was sent, and the new one."""
        wanted, offset, versions = self._tables[oid].columns, 5, list[Values]()
        while offset < len(message) or not versions:
            (count,), row = struct.unpack_from("!H", message, offset + 1), dict[str, str]()
            offset += 3
            for place in range(count):
                (name, type_oid), form = self._columns[oid][place], message[offset]
                offset += 1
                if form == ord("t"):
                    (size,) = struct.unpack_from("!I", message, offset)
                    if (offset := offset + 4 + size) > len(message):
                        raise ValueError(size)
                    if name in wanted and type_oid in self._exact_types:
                        text = message[offset - size : offset].decode()
                        row[name] = str(text == "t") if self._exact_types[type_oid] else text.rstrip()
                elif form not in b"nu":  # null, unchanged
                    raise ValueError(form)
            if row not in versions:
                versions.append(row)
        return versions


def _columns(message: bytes) -> list[tuple[str, int]]:
    offset = message.index(0, message.index(0, 5) + 1) + 2  # past the schema, the name and the identity
    (count,), columns = struct.unpack_from("!H", message, offset), []
    offset += 2
    for _ in range(count):
        end = message.index(0, offset + 1)
        columns.append((message[offset + 1 : end].decode(), struct.unpack_from("!I", message, end + 1)[0]))
        offset = end + 9
    return columns
