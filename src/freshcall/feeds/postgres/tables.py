"""What a change to a table's row outdates."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_table, as_text, as_texts, converted
from freshcall.core.tags import Template, fill_all
from freshcall.feeds.protocol import Changed

Values = Mapping[str, str]
"""By column. A value that is null or not known is left out."""


class Table(Struct, frozen=True):
    tags: tuple[Template, ...] = ()
    tenant: str | None = None
    """The column that names it, as for `user` and `version`."""
    user: str | None = None
    version: str | None = None

    @property
    def columns(self) -> set[str]:
        named = {self.tenant, self.user, self.version}
        return {path[0] for tag in self.tags for path in tag.paths} | {each for each in named if each}

    @property
    def families(self) -> set[str]:
        return fill_all(self.tags, {})

    def changed(self, row: Values, at: float | None) -> list[Changed]:
        """What is not known widens: a tag to its family, a tenant to all, a user to everything."""
        tenant, user, version = (row.get(each or "") for each in (self.tenant, self.user, self.version))
        known = Changed(fill_all(self.tags, row), tenant, user, version, at)
        is_vague = (self.user and not user) or (self.version and not version)
        # Outdating a tenant does not reach other tenants' readers of a public result, as the tags do.
        return [known, Changed(tenant=tenant, at=at)] if is_vague else [known]


def as_tables(tables: Any) -> dict[str, Table]:
    found = converted(flat := dict(_qualified(as_table(tables))), dict.fromkeys(flat, _table))
    if not found:
        raise ConfigError('is empty; map each table to its tags, as in orders = "order:{id}"')
    return found


def _qualified(tables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `shop.orders` as a table within a table."""
    for name, value in tables.items():
        is_schema = isinstance(value, Mapping) and value and not value.keys() & Table.__struct_fields__
        if is_schema and any("{" in str(each) for each in value.values()):
            yield from ((f"{name}.{inner}", each) for inner, each in value.items())
        else:
            yield name, value


def _table(value: Any) -> Table:
    converters = {"tags": _templates, **dict.fromkeys(["tenant", "user", "version"], _column)}
    table = Table(**converted(value if isinstance(value, Mapping) else {"tags": value}, converters))
    if not (table.tags or table.user or table.version):
        raise ConfigError('outdates nothing; give it tags, user or version, as in tags = ["order:{id}"]')
    return table


def _column(value: Any) -> str:
    return str(as_text(value).strip("{} "))


def _templates(value: Any) -> tuple[Template, ...]:
    templates = tuple(map(Template, as_texts(value)))
    for template in templates:
        if any(len(path) > 1 for path in template.paths):
            raise ConfigError(f"{template.text!r} may name only columns, as in 'order:{{id}}'")
    return templates
