"""How an upstream learns who is calling: `[upstreams.NAME.identity]`. Never by the client's token."""

import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jwt
from msgspec import Struct

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.plain import as_text
from freshcall.core.policy_fields import Converter, as_count, as_table, converted, one_of
from freshcall.mcp.route import Introduction
from freshcall.mcp.upstream import Upstream
from freshcall.mcp.wire import OWN_PREFIX
from freshcall.server.settings import KEY_SOURCES, KeySource, as_header, as_name, each, exactly_one
from freshcall.server.signing_keys import signing_key

ASSERTION_META = OWN_PREFIX + "caller"
ASSERTION_LIFETIME = 300
_SIGNED_EVERY = 60
_FIELDS = ("tenant", "user", "permissions", "permission_version", "data_version", "locale")
"""With `context`, all that is in a key. `session` is not, so it cannot be forwarded."""


class Signer(Struct, frozen=True):
    key: jwt.Key
    issuer: str
    audience: str
    header: str


class Identity(Struct, frozen=True, kw_only=True):
    sessions: str = "user"
    max_sessions: int | None = None
    headers: Mapping[str, str] = {}
    assertion: Signer | None = None


def parse_identity(upstream: Upstream, gateway_name: str, folder: Path) -> Identity:
    def signer(table: Any) -> Signer:
        texts = dict.fromkeys(["algorithm", "issuer", "audience"], as_name)
        fields = converted(table, texts | KEY_SOURCES | {"header": as_header})
        exactly_one(fields, *KEY_SOURCES)
        source = KeySource(**{name: fields[name] for name in KEY_SOURCES if name in fields})
        return Signer(
            signing_key(source, fields.get("algorithm", "").split(), folder),
            fields.get("issuer", gateway_name),
            fields.get("audience", upstream.config.url or upstream.name),
            fields.get("header", "Freshcall-Caller"),
        )

    converters: dict[str, Converter] = {
        "sessions": one_of("user", "tenant", "shared"),
        "max_sessions": as_count,
        "headers": lambda table: each(_field)({as_header(name): it for name, it in as_table(table).items()}),
        "assertion": signer,
    }
    identity = Identity(**converted(upstream.config.identity, converters))
    if identity.headers and not upstream.config.url:
        raise ConfigError("headers: a command gets no headers; use an assertion, which it finds in _meta")
    sent = [*identity.headers, *([identity.assertion.header] if identity.assertion else [])]
    if twice := {name.lower() for name in sent} & {name.lower() for name in upstream.config.headers}:
        raise ConfigError(f"the header {min(twice)} is also among the upstream's own headers; keep one")
    if (identity.max_sessions or upstream.config.max_concurrency) < upstream.config.max_concurrency:
        raise ConfigError(
            "max_sessions: is below max_concurrency, and each call may need one; lower that too"
        )
    return identity


def _field(value: Any) -> str:
    return str(value if as_name(value).startswith("context.") else one_of(*_FIELDS)(value))


class Introducer:
    def __init__(self, identity: Identity, over_http: bool) -> None:
        self._identity, self._over_http = identity, over_http
        self._cached = lru_cache(maxsize=4096)(self._introduction)

    def __call__(self, caller: Caller | None) -> Introduction:
        """Without a caller, the gateway speaks for itself."""
        return self._cached(caller or Caller(), int(time.time()) // _SIGNED_EVERY)

    def _introduction(self, caller: Caller, period: int) -> Introduction:
        known = {name: getattr(caller, name) for name in _FIELDS} | {
            "permissions": sorted(caller.permissions)
        }
        sources = known | {f"context.{key}": value for key, value in caller.context.items()}
        headers = {
            header: _header_value(sources[field])
            for header, field in self._identity.headers.items()
            if sources.get(field) not in (None, "", [])
        }
        if (signer := self._identity.assertion) is None:
            return Introduction(headers)
        now = int(time.time())
        claims = {"sub": known.pop("user"), **known, "context": dict(caller.context)}
        claims |= {"iss": signer.issuer, "aud": signer.audience, "exp": now + ASSERTION_LIFETIME}
        token = jwt.encode({name: it for name, it in claims.items() if it}, signer.key)
        if not self._over_http:
            return Introduction(meta={ASSERTION_META: token})
        scheme = "Bearer " if signer.header.lower() == "authorization" else ""
        return Introduction(headers | {signer.header: scheme + token})


def _header_value(value: Any) -> str:
    """Percent-encoded, so that whatever a name holds stays one value of one header."""
    return ",".join(quote(as_text(item), safe=":@/|") for item in (value if type(value) is list else [value]))
