"""A gateway's settings. `config_file` reads them from `freshcall.toml`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.limits import Limits
from freshcall.core.policy import Policy
from freshcall.core.policy_fields import (
    Converter,
    converted,
)
from freshcall.engine.engine import RETENTION

SECTIONS = ("server", "feeds", "telemetry", "prices")
"""Tables that the parts above the gateway read for themselves, through `Config.section`."""


class Rule(Struct, frozen=True):
    key: str
    """Where it stands in the file."""
    policy: Policy


Rules = Mapping[str, Rule]


class UpstreamConfig(Struct, frozen=True, kw_only=True):
    """With neither `command` nor `url`, it only sets limits for Python tools."""

    command: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    cwd: Path | None = None
    url: str | None = None
    headers: Mapping[str, str] = {}
    prefix: str = ""
    max_concurrency: int = 64
    max_per_tenant: int | None = None
    timeout: float | None = None
    tools: Rules = {}
    """By the upstream's own name for the tool, without the prefix."""
    identity: Mapping[str, Any] = {}
    """How the upstream learns who is calling. The server reads it."""


class Config(Struct, frozen=True, kw_only=True):
    name: str
    path: Path | None = None
    store: str | None = None
    ledger: str | None = None
    secret: str | None = None
    replaces_secret: bool = False
    """Whether to put this secret in place of the store's. Never set by a file."""
    retention: float = RETENTION
    caller: Caller | None = None
    limits: Limits = field(default_factory=Limits)
    upstreams: Mapping[str, UpstreamConfig] = {}
    tools: Rules = {}
    sections: Mapping[str, Any] = {}

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path.cwd()

    def rule_for(self, tool: str, upstream: str | None = None) -> Rule | None:
        """`tool` is the name that callers use. An exact name wins; among globs, the first in the file."""
        tables = [(tool, self.tools)]
        if settings := self.upstreams.get(upstream or ""):
            tables.insert(0, (tool.removeprefix(settings.prefix), settings.tools))
        for name, rules in tables:
            if rule := rules.get(name) or next(
                (rules[glob] for glob in rules if fnmatchcase(name, glob)), None
            ):
                return rule
        return None

    def rules(self) -> Iterator[Rule]:
        for rules in (self.tools, *(upstream.tools for upstream in self.upstreams.values())):
            yield from rules.values()

    def section(self, name: str, convert: Converter) -> Any:
        """One of `SECTIONS` through a converter, with its mistakes located like any other."""
        with located(self.path):
            return converted({name: self.sections.get(name, {})}, {name: convert})[name]


@contextmanager
def located(*places: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(": ".join([*(str(place) for place in places if place), str(error)])) from None
