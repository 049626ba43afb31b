"""The PostgreSQL feed's settings."""

import re
from collections.abc import Generator
from typing import Any

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_text, converted, expecting
from freshcall.feeds.postgres.tables import as_tables
from freshcall.feeds.protocol import Event

_plain_name = expecting(
    "a name of lower-case letters, digits and _",
    lambda value: isinstance(value, str) and bool(re.fullmatch("[a-z_][a-z0-9_]{0,62}", value)),
)


class Postgres:
    def __init__(self, name: str = "postgres", **settings: Any) -> None:
        """`settings` are `url`, `tables` and `publication`."""
        converters = {"url": as_text, "tables": as_tables, "publication": _plain_name}
        fields = converted(settings, converters, ["url", "tables"])
        self.name = name
        self._url, self._tables = fields["url"].strip(), fields["tables"]
        self._publication = fields.get("publication", "freshcall")
        tables = self._tables.values()
        self.tags = tuple(sorted({family for table in tables for family in table.families}))
        # A missed change of permissions could concern any result.
        self.scope = None if any(table.user or table.version for table in tables) else self.tags

    def follow(self) -> Generator[Event, None, None]:
        try:
            from freshcall.feeds.postgres.stream import follow
        except ModuleNotFoundError:
            raise ConfigError(
                "a PostgreSQL feed needs the postgres extra: install freshcall[postgres]"
            ) from None
        yield from follow(self._url, self._publication, self._tables)
