"""Whether the server would tell of every change to the tables. Each refusal names the SQL that fixes it."""

from collections.abc import Mapping
from typing import Any

from freshcall.core.errors import ConfigError
from freshcall.core.quantities import suggestion
from freshcall.feeds.postgres.tables import Table

_SERVER = """
    SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), quote_ident(rolname),
           rolsuper OR rolreplication OR EXISTS (
               SELECT FROM pg_roles g WHERE g.rolname = 'rds_replication' AND pg_has_role(g.oid, 'member'))
    FROM pg_roles WHERE rolname = current_user
"""
_TABLE = """
    SELECT c.oid, c.oid::regclass::text, c.relkind, c.relreplident,
           ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                 WHERE indrelid = c.oid AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
                 AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
           (SELECT to_jsonb(p) FROM pg_publication_tables p
            WHERE pubname = %s AND schemaname = n.nspname AND tablename = c.relname),
           ARRAY(SELECT t.relid::text FROM pg_partition_tree(c.oid) t JOIN pg_class leaf ON leaf.oid = t.relid
                 WHERE isleaf AND leaf.relreplident <> c.relreplident)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass(%s)
"""


def checked_tables(cursor: Any, publication: str, tables: Mapping[str, Table]) -> dict[int, Table]:
    """The tables by their OID. Raises `ConfigError`."""
    _check_server(cursor)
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
    by_oid = {_check_table(cursor, publication, name, table): table for name, table in tables.items()}
    if len(by_oid) < len(tables):
        raise ConfigError("tables: one table is listed under two names; keep one")
    return by_oid


def _check_server(cursor: Any) -> None:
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


def _check_table(cursor: Any, publication: str, name: str, table: Table) -> int:
    cursor.execute(_TABLE, [publication, name])
    if (found := cursor.fetchone()) is None or found[2] not in "rp":
        raise ConfigError(
            f"tables: {name}: this database has no such table; write it as in SQL, with its schema if need be"
        )
    oid, quoted, kind, identity, columns, key, published, unlike_partitions = found
    if published is None:
        via_root = f"; ALTER PUBLICATION {publication} SET (publish_via_partition_root)" * (kind == "p")
        raise ConfigError(
            f"tables: {name}: is not published; "
            f"run ALTER PUBLICATION {publication} ADD TABLE {quoted}{via_root}"
        )
    if unknown := table.columns.difference(columns):
        raise ConfigError(
            f"tables: {name}: has no plain column {min(unknown)!r}; {suggestion(min(unknown), columns)}"
        )
    if published.get("rowfilter") or not table.columns.issubset(published.get("attnames") or columns):
        raise ConfigError(
            f"tables: {name}: is published only in part; run ALTER PUBLICATION {publication} "
            f"DROP TABLE {quoted}, and add it again without a column list or WHERE"
        )
    lacking = unlike_partitions if identity == "f" else [] if table.columns.issubset(key) else [quoted]
    if lacking:
        raise ConfigError(
            f"tables: {name}: a change would not tell the old value of {', '.join(sorted(table.columns))}; "
            f"run ALTER TABLE {lacking[0]} REPLICA IDENTITY FULL"
        )
    return int(oid)
