"""Who is calling. Tenant, user and permissions come from a verified credential and from nowhere else."""

import secrets
import time
from collections import OrderedDict
from dataclasses import replace
from hashlib import blake2b, sha256
from typing import Any

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.gateway.config import Config, located
from freshcall.server.problems import Problem, unauthenticated
from freshcall.server.requests import Headers, header_text
from freshcall.server.settings import DETAILS, Settings
from freshcall.server.tokens import Tokens

ADMIN = "freshcall:admin"
DELEGATE = "freshcall:delegate"
METRICS = "freshcall:metrics"
OWN_PERMISSIONS = frozenset({ADMIN, DELEGATE, METRICS})

USER_HEADER = "freshcall-user"
PERMISSIONS_HEADER = "freshcall-permissions"

REMEMBERED_FOR = 60.0
"""Seconds until a credential is checked again, which bounds how long a withdrawn signing key works."""
_MOST_REMEMBERED = 20_000
_LONGEST_TOKEN = 16 << 10


def new_api_key() -> tuple[str, str]:
    """A key and its hash."""
    key = f"fck_{secrets.token_urlsafe(32)}"
    return key, sha256(key.encode()).hexdigest()


class Authenticator:
    def __init__(self, config: Config, settings: Settings, local_user: Caller | None) -> None:
        """With `local_user`, no credential is asked for."""
        self._local_user = local_user and replace(
            local_user, permissions={*local_user.permissions, ADMIN, METRICS}
        )
        self._details = details = settings.headers
        self._api_keys = {
            key.sha256: Caller(key.tenant, key.user or f"key:{name}", key.permissions, key.permission_version)
            for name, key in settings.api_keys.items()
        }
        with located(config.path, "server", "jwt"):
            self._tokens = settings.jwt and Tokens(settings.jwt, config.folder)
        if not (local_user or self._api_keys or self._tokens):
            raise ConfigError(
                "serving needs [server.jwt] or [server.api_keys] in the config (`freshcall serve --new-key` "
                "makes a key), or --no-auth to serve only this machine, as the one local user"
            )
        names = [*(getattr(details, field) for field in DETAILS), *details.context.values()]
        self.header_names = ["authorization", USER_HEADER, PERMISSIONS_HEADER, *filter(None, names)]
        """Every header that has a say in who the caller is."""
        self._deciding = [name.encode() for name in self.header_names]
        self._remembered: OrderedDict[bytes, tuple[Caller, float]] = OrderedDict()

    async def caller_of(self, headers: Headers) -> Caller:
        # No header holds a line break, and an absent one must differ from an empty one.
        said = blake2b(b"\n".join([headers.get(name, b"\r") for name in self._deciding])).digest()
        now = time.time()
        if (known := self._remembered.get(said)) and now < known[1]:
            return known[0]
        holder, expires_at = await self._holder(headers.get(b"authorization", b""))
        caller = self._with_details(_end_user(holder, headers), headers)
        self._remembered.pop(said, None)
        self._remembered[said] = caller, min(expires_at, now + REMEMBERED_FOR)
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.popitem(last=False)
        return caller

    async def _holder(self, authorization: bytes) -> tuple[Caller, float]:
        if self._local_user:
            return self._local_user, float("inf")
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not 0 < len(token := token.strip()) <= _LONGEST_TOKEN:
            raise unauthenticated("Send an API key or a token, as `Authorization: Bearer ...`.")
        if caller := self._api_keys.get(sha256(token).hexdigest()):
            return caller, float("inf")
        if self._tokens and token.count(b".") == 2:
            return await self._tokens.verify(token)
        raise unauthenticated("This API key is not known.")

    def _with_details(self, caller: Caller, headers: Headers) -> Caller:
        """A header never overrules a claim."""
        details: dict[str, Any] = {
            field: header_text(headers, name) or None
            for field in DETAILS
            if (name := getattr(self._details, field)) and getattr(caller, field) is None
        }
        context = {key: header_text(headers, name) for key, name in self._details.context.items()}
        return replace(caller, context={**context, **caller.context}, **details)


def _end_user(holder: Caller, headers: Headers) -> Caller:
    """Whom a trusted backend is calling for. The user stays in its tenant and gains no permission."""
    user, narrowed = header_text(headers, USER_HEADER), header_text(headers, PERMISSIONS_HEADER)
    if DELEGATE not in holder.permissions:
        if user is None and narrowed is None:
            return holder
        raise Problem(
            403, "not_allowed", f"Naming a user or their permissions needs the permission {DELEGATE}."
        )
    if not (user and user.strip()):
        # Falling back on the backend's own name would make all its users one.
        raise Problem(
            400, "no_caller", "This credential acts for users. Name one in the Freshcall-User header."
        )
    permissions = frozenset(holder.permissions)
    if narrowed is None:
        return replace(holder, user=user, permissions=permissions - OWN_PERMISSIONS)
    return replace(holder, user=user, permissions=permissions & set(narrowed.replace(",", " ").split()))


def require(caller: Caller, permission: str) -> None:
    if permission not in caller.permissions:
        raise Problem(403, "not_allowed", f"This needs the permission {permission}.")
