"""The `[server]` table of the config."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, field

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import (
    Converter,
    as_count,
    as_table,
    as_text,
    as_texts,
    converted,
    expecting,
    positive_seconds,
)
from freshcall.core.quantities import seconds, size

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
DETAILS = ("locale", "data_version", "session")
"""The fields of a caller that grant nothing, so that a client may choose them."""
DEEPEST = 190
"""The MCP SDK's parser stops at 200 levels."""


class ApiKey(Struct, frozen=True, kw_only=True):
    sha256: str
    tenant: str
    user: str = ""
    permissions: list[str] = []
    permission_version: str | None = None


class Claims(Struct, frozen=True, kw_only=True):
    """For each field of a caller, the name of the claim that gives it."""

    tenant: str = "tenant"
    user: str = "sub"
    permissions: str = "scope"
    permission_version: str | None = None
    locale: str | None = None
    data_version: str | None = None
    session: str | None = None
    context: Mapping[str, str] = {}


class KeySource(Struct, frozen=True, kw_only=True):
    key: str = ""
    key_file: str | None = None
    secret: str | None = None


class Jwt(KeySource, frozen=True, kw_only=True):
    issuer: str
    audience: str
    jwks_url: str | None = None
    algorithms: list[str] = []
    leeway: float = 0.0
    tenant: str | None = None
    """For an issuer whose users all belong to one tenant, and whose tokens name none."""
    claims: Claims = field(default_factory=Claims)


class DetailHeaders(Struct, frozen=True, kw_only=True):
    locale: str | None = None
    data_version: str | None = None
    session: str | None = None
    context: Mapping[str, str] = {}


class Settings(Struct, frozen=True, kw_only=True):
    jwt: Jwt | None = None
    api_keys: Mapping[str, ApiKey] = {}
    headers: DetailHeaders = field(default_factory=DetailHeaders)
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_body: int = 4 << 20
    max_depth: int = 128
    shutdown_timeout: float = 30.0


def each(convert: Converter) -> Converter:
    return lambda table: converted(table, dict.fromkeys(as_table(table), convert))


def matching(what: str, pattern: str) -> Converter:
    return expecting(what, lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value)))


as_name = matching("text that is not empty", r"(?s).*\S.*")
as_header = matching("the name of a header", r"[A-Za-z0-9_-]+")


def _as_key(value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigError("expected text in quotes")  # without the value, which may be a secret
    return value


KEY_SOURCES: dict[str, Converter] = {"key": _as_key, "key_file": as_name, "secret": _as_key}


def parse_settings(table: Any) -> Settings:
    converters: dict[str, Converter] = {
        "jwt": _jwt,
        "api_keys": _api_keys,
        "headers": _headers,
        "allowed_hosts": lambda hosts: [_host(host).lower() for host in as_texts(hosts)],
        "allowed_origins": lambda origins: [_origin(each).lower().rstrip("/") for each in as_texts(origins)],
        "max_body": size,
        "max_depth": _depth,
        "shutdown_timeout": positive_seconds,
    }
    return Settings(**converted(table, converters))


_host = matching('a host name without a scheme or port, such as "tools.example.com"', r"[\w.*-]+")
_origin = matching('an origin, such as "https://app.example.com"', r"[\w+.-]+://[^/*\s]+/?")


def _depth(value: Any) -> int:
    if as_count(value) > DEEPEST:
        raise ConfigError(f"is at most {DEEPEST}")
    return int(value)


def _api_keys(tables: Any) -> dict[str, ApiKey]:
    keys: dict[str, ApiKey] = each(_api_key)(tables)
    named: dict[str, str] = {}
    for name, key in keys.items():
        if (twin := named.setdefault(key.sha256, name)) != name:
            raise ConfigError(f"{name}: has the same hash as {twin}; give each its own key")
    return keys


def _api_key(table: Any) -> ApiKey:
    converters: dict[str, Converter] = {
        "sha256": _hash,
        "tenant": as_name,
        "user": as_name,
        "permissions": as_texts,
        "permission_version": str,
    }
    return ApiKey(**converted(table, converters, ["sha256", "tenant"]))


def _hash(value: Any) -> str:
    # The value is left out of the message: it may be the key itself.
    if not re.fullmatch(r"[0-9a-f]{64}", digest := str(value).strip().lower()):
        raise ConfigError(
            "expected the key's SHA-256 as 64 hex digits; `freshcall serve --new-key` makes both"
        )
    return digest


def _jwt(table: Any) -> Jwt:
    converters: dict[str, Converter] = {
        **dict.fromkeys(["issuer", "audience", "tenant"], as_name),
        **KEY_SOURCES,
        "jwks_url": _jwks_url,
        "algorithms": as_texts,
        "leeway": seconds,
        "claims": _claims,
    }
    fields = converted(table, converters, ["issuer", "audience"])
    exactly_one(fields, "jwks_url", *KEY_SOURCES)
    return Jwt(**fields)


def exactly_one(fields: Mapping[str, Any], *names: str) -> None:
    if len(fields.keys() & names) != 1:
        raise ConfigError(f"needs exactly one of {', '.join(names)}")


def _jwks_url(value: Any) -> str:
    url = urlsplit(as_text(value))
    if url.scheme != "https" and not (url.scheme == "http" and url.hostname in LOOPBACK_NAMES):
        raise ConfigError("must be an https:// URL, or anyone on the way could supply the keys")
    return str(value)


def _claims(table: Any) -> Claims:
    names = dict.fromkeys(Claims.__struct_fields__, as_name)
    return Claims(**converted(table, names | {"context": each(as_name)}))


def _headers(table: Any) -> DetailHeaders:
    if trusted := sorted(as_table(table).keys() & {"tenant", "user", "permissions", "permission_version"}):
        raise ConfigError(f"{trusted[0]}: comes only from a verified credential, never from a header")
    names = dict.fromkeys(DETAILS, _detail_header)
    return DetailHeaders(**converted(table, names | {"context": each(_detail_header)}))


def _detail_header(value: Any) -> str:
    if (name := as_header(value).lower()) in ("authorization", "cookie"):
        raise ConfigError("is a credential, which must not reach a tool")
    return str(name)
