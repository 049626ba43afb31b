"""The keys that an issuer signs its tokens with: one from the config, or a JWKS that follows rotation."""

import asyncio
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import jwt
from jwt.algorithms import get_default_algorithms

from freshcall.core.errors import ConfigError
from freshcall.core.log import warn
from freshcall.server.problems import Problem
from freshcall.server.settings import Jwt

REFRESH_AFTER = 300.0
RETRY_AFTER = 5.0
"""The least time between two fetches, so that made-up key IDs cannot flood the issuer."""
TRUSTED_FOR = 86400.0
"""How long keys outlast an outage of the issuer."""

_ALGORITHMS = {name: each for name, each in get_default_algorithms().items() if name != "none"}
_SHORTEST_SECRET = 32
_FETCH_TIMEOUT = 4.0


class Key(NamedTuple):
    material: Any
    algorithms: list[str]
    """Decided by the key's own type and never by a token, so a public key cannot pass for a secret."""
    id: str | None = None


def key_of(material: Any, wanted: list[str], key_id: str | None = None) -> Key | None:
    is_secret = isinstance(material, str)
    fitting = []
    for name in wanted or _ALGORITHMS:
        with suppress(jwt.PyJWTError, TypeError, ValueError, KeyError):
            if name.startswith("HS") == is_secret and _ALGORITHMS[name].prepare_key(material):
                fitting.append(name)
    return Key(material, fitting, key_id) if fitting else None


def read_key(text: str | None, file: str | None, folder: Path) -> str:
    try:
        return (text or "" if file is None else (folder / file).read_text(encoding="utf-8-sig")).strip()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"key_file: cannot be read as text: {error}") from None


def long_secret(text: str) -> str:
    if len(text) < _SHORTEST_SECRET:
        raise ConfigError(f"key: a secret needs {_SHORTEST_SECRET} characters; use `openssl rand -hex 32`")
    return text


class FixedKey:
    def __init__(self, settings: Jwt, folder: Path) -> None:
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        text = read_key(settings.key, settings.key_file, folder)
        try:
            material = load_pem_public_key(text.encode()) if "-----BEGIN" in text else None
        except ValueError:
            raise ConfigError("key: is not a public key in PEM; `openssl pkey -pubout` gives one") from None
        if (key := key_of(material or long_secret(text), settings.algorithms)) is None:
            raise ConfigError("algorithms: none of them fits the key; leave them out to allow those that do")
        self._key = key

    async def matching(self, key_id: str | None) -> list[Key]:
        return [self._key]


class KeySet:
    def __init__(self, url: str, algorithms: list[str]) -> None:
        self._url, self._algorithms = url, algorithms
        self._keys: list[Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def matching(self, key_id: str | None) -> list[Key]:
        now, known = time.monotonic(), self._known(key_id)
        if (not known or now > self._fetched_at + REFRESH_AFTER) and now > self._tried_at + RETRY_AFTER:
            self._tried_at, self._fetching = now, asyncio.create_task(self._fetch())
        if not known and self._fetching:
            await asyncio.shield(self._fetching)
        if not self._known(None):
            detail = "The token cannot be checked, because the issuer's keys could not be fetched."
            raise Problem(503, "issuer_unavailable", detail, {"Retry-After": f"{RETRY_AFTER:.0f}"})
        return self._known(key_id)

    def _known(self, key_id: str | None) -> list[Key]:
        is_trusted = time.monotonic() < self._fetched_at + TRUSTED_FOR
        return [key for key in self._keys if is_trusted and key_id in (None, key.id)]

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT), httpx2.AsyncClient() as http:
                listed = (await http.get(self._url)).raise_for_status().json()["keys"]
            self._keys = [key for each in listed if (key := self._usable(each))]
            self._fetched_at = time.monotonic()
        except (httpx2.HTTPError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            warn("The keys at jwks_url could not be fetched: %r", error)

    def _usable(self, described: dict[str, Any]) -> Key | None:
        if described.get("use", "sig") != "sig" or described.get("kty") == "oct":
            return None
        wanted = [described["alg"]] if "alg" in described else list(_ALGORITHMS)
        if allowed := [name for name in wanted if name in (self._algorithms or wanted)]:
            with suppress(jwt.PyJWTError):
                return key_of(jwt.PyJWK(described).key, allowed, described.get("kid"))
        return None
