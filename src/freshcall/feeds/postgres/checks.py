"""Whether the server would tell of every change to the tables. Each refusal names the SQL that fixes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from freshcall.core.errors import ConfigError
from freshcall.core.quantities import suggestion
from freshcall.feeds.postgres.tables import Table
from freshcall.gateway.config import located

FAMILY = """
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass(%(table)s)::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
"""
"""A table with its partitions or heirs, whose rows a query of it also returns."""

_SERVER = """
    SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), quote_ident(rolname),
           rolsuper OR rolreplication OR EXISTS (
               SELECT FROM pg_roles g WHERE g.rolname = 'rds_replication' AND pg_has_role(g.oid, 'member'))
    FROM pg_roles WHERE rolname = current_user
"""
_RELATIONS = f"""
    {FAMILY}
    SELECT c.oid, c.oid::regclass::text, c.relkind, c.relpersistence = 'p', c.relreplident = 'f',
           c.relispartition AND c.oid <> to_regclass(%(table)s),
           ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                 WHERE indrelid = c.oid AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]) AND indimmediate
                 AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
           to_jsonb(p)
    FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_publication_tables p
        ON pubname = %(publication)s AND schemaname = n.nspname AND tablename = c.relname
    ORDER BY c.oid
"""


class _Relation(NamedTuple):
    oid: int
    name: str
    kind: str
    is_logged: bool
    sends_whole_rows: bool
    is_partition: bool
    """Of the listed table, under whose name its changes arrive."""
    columns: list[str]
    key: list[str]
    published: dict[str, Any] | None


def check_server(cursor: Any) -> None:
    cursor.execute(_SERVER)
    level, standbys, role, may_replicate = cursor.fetchone()
    if level != "logical":
        raise ConfigError(
            f"wal_level is {level}; run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL"
        )
    if not may_replicate:
        raise ConfigError(
            f"this role may not follow changes; as a superuser, run ALTER ROLE {role} REPLICATION"
        )
    if "*" in standbys:
        raise ConfigError(
            "synchronous_standby_names holds *, so commits would wait for this feed as for a standby; "
            "list the standbys by name"
        )


def checked_tables(cursor: Any, publication: str, tables: Mapping[str, Table]) -> dict[int, Table]:
    """The tables by each OID that their changes arrive under. Raises `ConfigError`."""
    followed: list[tuple[_Relation, Table]] = []
    # Keys come first: once a table without one is published, the server refuses to update it.
    for name, table in tables.items():
        cursor.execute(_RELATIONS, {"table": name, "publication": publication})
        relations = list(map(_Relation._make, cursor.fetchall()))
        with located(f"tables: {name}"):
            if not relations:
                raise ConfigError(
                    "this database has no such table; write it as in SQL, with its schema if need be"
                )
            for relation in relations:
                _check_rows(relation, table)
        followed += [(relation, table) for relation in relations if not relation.is_partition]
    _check_publication(cursor, publication, tables)
    for relation, table in followed:
        with located(f"tables: {relation.name}"):
            _check_published(relation, table, publication)
    by_oid = {relation.oid: table for relation, table in followed}
    if len(by_oid) < len(followed):
        raise ConfigError("tables: one is listed twice, or inherits from another that is listed; keep one")
    return by_oid


def _check_rows(relation: _Relation, table: Table) -> None:
    if relation.kind not in "rp":
        raise ConfigError(f"{relation.name} is not a plain table; list the tables that its rows come from")
    if not relation.is_logged:
        raise ConfigError(f"its changes are not logged; run ALTER TABLE {relation.name} SET LOGGED")
    if unknown := table.columns.difference(relation.columns):
        raise ConfigError(
            f"has no plain column {min(unknown)!r}; {suggestion(min(unknown), relation.columns)}"
        )
    if not (relation.sends_whole_rows or (relation.key and table.columns.issubset(relation.key))):
        raise ConfigError(
            f"a change would not tell the old value of {', '.join(sorted(table.columns)) or 'its row'}; "
            f"run ALTER TABLE {relation.name} REPLICA IDENTITY FULL"
        )


def _check_publication(cursor: Any, publication: str, tables: Mapping[str, Table]) -> None:
    cursor.execute(
        "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = %s",
        [publication],
    )
    if (found := cursor.fetchone()) is None:
        raise ConfigError(
            f"there is no publication; as the tables' owner, run CREATE PUBLICATION {publication} "
            f"FOR TABLE {', '.join(tables)} WITH (publish_via_partition_root)"
        )
    if not found[0]:
        raise ConfigError(
            f"some changes are not published; run ALTER PUBLICATION {publication} "
            "SET (publish = 'insert, update, delete, truncate')"
        )


def _check_published(relation: _Relation, table: Table, publication: str) -> None:
    alter, published = f"ALTER PUBLICATION {publication}", relation.published
    if published is None:
        via_root = f"SET (publish_via_partition_root), and if need be {alter} " * (relation.kind == "p")
        raise ConfigError(f"is not published; run {alter} {via_root}ADD TABLE {relation.name}")
    if published.get("rowfilter") or not table.columns.issubset(published.get("attnames") or table.columns):
        raise ConfigError(
            f"is published only in part; run {alter} DROP TABLE {relation.name}, "
            "and add it again without a column list or WHERE"
        )
