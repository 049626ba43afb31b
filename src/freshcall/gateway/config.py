"""`freshcall.toml`. A mistake in it is reported with the file, the key and a suggestion."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError, FieldError
from freshcall.core.limits import Limits
from freshcall.core.policy import Policy, Probe, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.policy_fields import (
    Converter,
    as_count,
    as_table,
    as_text,
    as_texts,
    build_policy,
    converted,
    expecting,
    one_of,
    positive_seconds,
)
from freshcall.core.quantities import size, suggestion
from freshcall.engine.engine import RETENTION
from freshcall.stores import sqlite_path

SECTIONS = ("server", "feeds", "telemetry", "prices")
"""Tables that the parts above the gateway read for themselves, through `Config.section`."""
LARGEST_FILE = 4 << 20

_VARIABLE = r"\$(\$)(?=\{)|\$\{(\w+)(?::-([^}]*))?\}"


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


def load_config(path: str | os.PathLike[str]) -> Config:
    import tomllib

    path = Path(path).expanduser().absolute()
    with located(path):
        try:
            if path.stat().st_size > LARGEST_FILE:
                raise ConfigError(f"is over {LARGEST_FILE >> 20} MiB, so it is not a config file")
            return parse_config(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
        except OSError as error:
            raise ConfigError(
                f"{error.strerror}; name a config file, or write one with `freshcall init`"
            ) from None
        except UnicodeError:
            raise ConfigError("is not UTF-8, which TOML requires; save it again as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            advice = "; write a path or pattern with backslashes in 'single quotes'" * (
                "\\" in str(error) or "hex" in str(error)
            )
            raise ConfigError(f"is not valid TOML: {error}{advice}") from None


def parse_config(table: Mapping[str, Any], path: Path | None = None) -> Config:
    folder = path.parent if path else Path.cwd()

    def store(value: Any) -> str:
        file = sqlite_path(url := as_text(value).strip())
        return f"sqlite:///{folder / file}" if file else url

    converters: dict[str, Converter] = {
        "name": expecting("a name", lambda value: isinstance(value, str) and bool(value.strip())),
        "store": store,
        "ledger": store,
        "secret": as_text,
        "retention": positive_seconds,
        "caller": _caller,
        "limits": _limits,
        "upstreams": lambda upstreams: _upstreams(upstreams, folder),
        "tools": lambda tools: _rules(tools, "tools"),
        **dict.fromkeys(SECTIONS, as_table),
    }
    fields = converted(_expanded(table), converters)
    sections = {name: fields.pop(name) for name in SECTIONS if name in fields}
    return Config(**{"name": folder.name or "freshcall", **fields}, path=path, sections=sections)


def _expanded(value: Any) -> Any:
    """`${VAR}` and `${VAR:-default}` filled in. `$${` is a plain `${`."""
    if isinstance(value, Mapping):
        return converted(value, dict.fromkeys(value, _expanded))
    if isinstance(value, list):
        return list(map(_expanded, value))
    return re.sub(_VARIABLE, _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    dollar, name, default = match.groups()
    if (value := dollar or os.environ.get(name, default)) is None:
        raise ConfigError(
            f"the environment variable {name} is not set; set it, or write ${{{name}:-default}}"
        )
    return value


def _caller(table: Any) -> Caller:
    texts = ("tenant", "user", "permission_version", "data_version", "locale", "session")
    converters = {**dict.fromkeys(texts, as_text), "permissions": as_texts, "context": as_table}
    return Caller(**converted(table, converters, ["tenant", "user"]))


def _limits(table: Any) -> Limits:
    return Limits(**converted(table, {**dict.fromkeys(Limits.__struct_fields__, size), "depth": as_count}))


def _upstreams(tables: Any, folder: Path) -> dict[str, UpstreamConfig]:
    return converted(tables, {name: _upstream_converter(name, folder) for name in as_table(tables)})


def _upstream_converter(name: str, folder: Path) -> Converter:
    converters: dict[str, Converter] = {
        "command": _command,
        "env": _text_table,
        "cwd": lambda value: folder / Path(as_text(value)).expanduser(),
        "url": expecting("an http:// or https:// URL", lambda value: bool(re.match("https?://", str(value)))),
        "headers": _text_table,
        "prefix": as_text,
        "max_concurrency": as_count,
        "max_per_tenant": as_count,
        "timeout": positive_seconds,
        "tools": lambda tools: _rules(tools, f"upstreams.{name}.tools"),
        "identity": as_table,
    }

    def convert(table: Any) -> UpstreamConfig:
        upstream = UpstreamConfig(**{"cwd": folder, **converted(table, converters)})
        if upstream.command and upstream.url:
            raise ConfigError("has both command and url; keep one")
        return replace(
            upstream, tools={tool: _prefixed(rule, upstream) for tool, rule in upstream.tools.items()}
        )

    return convert


def _command(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and " " in value.strip() and not os.path.exists(value):
        raise ConfigError(f"is a list of words; write {value.split()}")
    return tuple(as_texts(value))


def _text_table(table: Any) -> dict[str, str]:
    return converted(
        table,
        dict.fromkeys(as_table(table), lambda value: as_text(str(value) if type(value) is int else value)),
    )


def _rules(tables: Any, key: str) -> dict[str, Rule]:
    policies = converted(tables, dict.fromkeys(as_table(tables), _policy))
    return {name: Rule(f"{key}.{name}", policy) for name, policy in policies.items()}


def _policy(table: Any) -> Policy:
    fields = dict(as_table(table))
    if "kind" not in fields:
        if special := next((name for name in fields if name not in Policy.__struct_fields__), None):
            known = {*ReadPolicy.__struct_fields__, *WritePolicy.__struct_fields__}
            if special not in known:
                raise FieldError(f"{special}: unknown field; {suggestion(special, {*known, 'kind'})}")
            raise FieldError('kind: is missing; write kind = "read" or kind = "write"')
        return build_policy(Undeclared, fields)
    kind = converted({"kind": fields.pop("kind")}, {"kind": one_of("read", "write")})["kind"]
    return build_policy(ReadPolicy, fields) if kind == "read" else build_policy(WritePolicy, fields)


def _prefixed(rule: Rule, upstream: UpstreamConfig) -> Rule:
    """A write names its upstream's other tools as the upstream does; callers know them by the prefix."""
    policy = rule.policy
    if not (upstream.prefix and isinstance(policy, WritePolicy)):
        return rule

    def exposed(name: str) -> str:
        is_own = not name.startswith(upstream.prefix) and any(
            fnmatchcase(name, glob) for glob in upstream.tools
        )
        return upstream.prefix + name if is_own else name

    def probe(check: Any) -> Any:
        return replace(check, read=exposed(check.read)) if isinstance(check, Probe) else check

    renamed = replace(
        policy,
        receipt_from={exposed(name): binding for name, binding in policy.receipt_from.items()},
        reconcile=probe(policy.reconcile),
        confirm=probe(policy.confirm),
        undo=policy.undo and replace(policy.undo, write=exposed(policy.undo.write)),
    )
    return Rule(rule.key, renamed)
