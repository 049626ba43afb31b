"""From a JWT to the caller that it stands for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jwt

from freshcall.core.caller import Caller
from freshcall.server.key_set import KeySet
from freshcall.server.problems import unauthenticated
from freshcall.server.settings import DETAILS, Jwt
from freshcall.server.signing_keys import verifying_keys


class Tokens:
    def __init__(self, settings: Jwt, folder: Path) -> None:
        self._settings = settings
        url = settings.jwks_url
        self._published = KeySet(url, settings.algorithms) if url else None
        self._fixed = [] if url else verifying_keys(settings, settings.algorithms, folder)

    async def verify(self, token: bytes) -> tuple[Caller, float]:
        """The caller, and the time at which the token expires."""
        try:
            claims = await self._claims(token)
            return self._caller(claims), int(claims["exp"]) + self._settings.leeway
        except (jwt.PyJWTError, RecursionError, OverflowError, TypeError, ValueError) as error:
            raise unauthenticated(f"The token is not valid: {error}.") from None

    async def _claims(self, token: bytes) -> dict[str, Any]:
        header, settings = jwt.get_unverified_header(token), self._settings
        failure = jwt.InvalidTokenError("none of the issuer's keys fits its key ID and algorithm")
        for key in await self._published.matching(header.get("kid")) if self._published else self._fixed:
            if header.get("alg") != key.algorithm_name:
                continue
            try:
                return jwt.decode(
                    token,
                    key,
                    # `iat` grants nothing, and an issuer's clock may run a little ahead.
                    options={"require": ["exp", "iss", "aud"], "verify_iat": False, "verify_sub": False},
                    issuer=[settings.issuer],
                    audience=settings.audience,
                    leeway=settings.leeway,
                )
            except jwt.InvalidSignatureError as error:
                failure = error
        raise failure

    def _caller(self, claims: Mapping[str, Any]) -> Caller:
        names = self._settings.claims
        fields: dict[str, Any] = {
            field: _label(claims, getattr(names, field)) for field in ("user", "permission_version", *DETAILS)
        }
        fields["tenant"] = self._settings.tenant or _label(claims, names.tenant)
        for field in ("tenant", "user"):
            if not fields[field]:
                raise ValueError(f"it has no claim {getattr(names, field)!r}, which names the {field}")
        granted = _claim(claims, names.permissions) or []
        permissions = granted.split() if isinstance(granted, str) else granted
        if not (isinstance(permissions, list) and all(isinstance(each, str) for each in permissions)):
            raise ValueError(f"its claim {names.permissions!r} is neither text nor a list of text")
        context = {key: _claim(claims, name) for key, name in names.context.items()}
        return Caller(permissions=permissions, context=context, **fields)


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name is tried whole, since it may be a URL, and then as a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(inner, rest) if isinstance(inner := claims.get(outer), dict) else None


def _label(claims: Mapping[str, Any], name: str | None) -> str | None:
    value = None if name is None else _claim(claims, name)
    if value is not None and type(value) not in (str, int):
        raise ValueError(f"its claim {name!r} is neither text nor a whole number")
    return str(value) if value is not None and str(value).strip() else None
