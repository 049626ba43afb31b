"""The `[feeds]` table."""

import re
from collections.abc import Mapping
from typing import Any

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_table, as_text, converted, imported, one_of
from freshcall.feeds.protocol import Feed
from freshcall.gateway.config import Config, located

_KINDS = {
    "home_assistant": "freshcall.feeds.home:HomeAssistant",
    "postgres": "freshcall.feeds.postgres:Postgres",
    "redis": "freshcall.feeds.redis_channel:RedisChannel",
}


def configured_feeds(config: Config) -> list[Feed]:
    """Checks the settings and connects to nothing."""

    def convert(tables: Any) -> list[Feed]:
        builders = {name: lambda table, name=name: _feed(name, table) for name in as_table(tables)}
        return list(converted(tables, builders).values())

    return config.section("feeds", convert)  # type: ignore[no-any-return]


def _feed(name: str, table: Any) -> Feed:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise ConfigError("a feed's name is up to 40 letters, digits, _ and -, and starts with a letter")
    if not isinstance(table, Mapping) or "kind" not in table:
        raise ConfigError('write a table [feeds.NAME] with kind = "home-assistant", "postgres" or "redis"')
    settings = dict(table)
    with located("kind"):
        kind = as_text(settings.pop("kind"))
        build = imported(kind if ":" in kind else _KINDS[one_of(*_KINDS)(kind)])
    if "name" in settings:
        raise ConfigError("name: a feed is named by its table, as in [feeds.NAME]; remove this line")
    return build(name, **settings)  # type: ignore[no-any-return]
