"""What the stream does not tell, asked of the catalog over an ordinary connection."""

from collections.abc import Mapping
from typing import Any

from freshcall.feeds.postgres.checks import FAMILY, check_server, checked_tables
from freshcall.feeds.postgres.tables import Table
from freshcall.feeds.protocol import Changed, Disconnected

# A row's xmin also gives away a change that was undone again.
_DEFINITION = f"""
    {FAMILY}
    SELECT md5(string_agg(fact, ' ' ORDER BY fact)) FROM (
        SELECT concat(oid, ':', xmin) FROM pg_class WHERE oid = ANY(ARRAY(TABLE family))
        UNION ALL SELECT xmin::text FROM pg_inherits WHERE inhrelid = ANY(ARRAY(TABLE family))
        UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid = to_regclass(%(table)s)
        UNION ALL SELECT xmin::text FROM pg_index WHERE indrelid = to_regclass(%(table)s) AND indisunique
        UNION ALL SELECT concat(p.xmin, ':', objid) FROM pg_publication p
            LEFT JOIN pg_depend ON refclassid = p.tableoid AND refobjid = p.oid
            WHERE pubname = %(publication)s
    ) AS facts (fact)
"""
_EXACT_TYPES = """
    WITH RECURSIVE exact (oid, is_boolean) AS (
        SELECT oid, typcategory = 'B' FROM pg_type WHERE typtype = 'e' OR oid = ANY(
            '{bool, int2, int4, int8, oid, name, text, bpchar, varchar, date, uuid}'::regtype[])
        UNION SELECT domain.oid, is_boolean FROM pg_type domain JOIN exact ON typbasetype = exact.oid)
    TABLE exact
"""


class Catalog:
    def __init__(self, cursor: Any, publication: str, tables: Mapping[str, Table]) -> None:
        """Raises `ConfigError` unless the server would tell of every change to the tables."""
        self._cursor, self._publication, self._tables = cursor, publication, tables
        check_server(cursor)
        self._definitions = self._read_definitions()
        self.tables = checked_tables(cursor, publication, tables)
        cursor.execute(_EXACT_TYPES)
        self.exact_types: dict[int, bool] = dict(cursor.fetchall())

    def changes(self) -> list[Changed]:
        """For each table whose columns, partitions or publication have changed since it was last asked."""
        check_server(self._cursor)
        before, self._definitions = self._definitions, self._read_definitions()
        altered = [table for name, table in self._tables.items() if before[name] != self._definitions[name]]
        if altered and checked_tables(self._cursor, self._publication, self._tables) != self.tables:
            raise Disconnected("a table was replaced, or tables that inherit from it were")
        return [change for table in altered for change in table.changed({}, None)]

    def _read_definitions(self) -> dict[str, str]:
        definitions = {}
        for name in self._tables:
            self._cursor.execute(_DEFINITION, {"table": name, "publication": self._publication})
            (definitions[name],) = self._cursor.fetchone()
        return definitions
