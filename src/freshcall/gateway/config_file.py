"""`freshcall.toml`. A mistake in it is reported with the file, the key and a suggestion."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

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
from freshcall.gateway.config import SECTIONS, Config, Rule, UpstreamConfig, located
from freshcall.stores import sqlite_path

LARGEST_FILE = 4 << 20

_VARIABLE = r"\$(\$)(?=\{)|\$\{(\w+)(?::-([^}]*))?\}"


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
