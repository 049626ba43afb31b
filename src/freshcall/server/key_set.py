"""An issuer's published keys (JWKS), kept up to date as it rotates them."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any

import httpx2
import jwt

from freshcall.core.log import warn
from freshcall.server.problems import Problem
from freshcall.server.signing_keys import keys_of

REFRESH_AFTER = 300.0
WAIT_AFTER = 600.0
"""After so long without a look at the issuer, requests wait for one, since a key may have been withdrawn."""
RETRY_AFTER = 5.0
"""The least time between two fetches, so that made-up key IDs cannot flood the issuer."""
TRUSTED_FOR = 86400.0
"""How long keys outlast an outage of the issuer."""

_FETCH_TIMEOUT = 4.0


class KeySet:
    def __init__(self, url: str, algorithms: list[str]) -> None:
        self._url, self._algorithms = url, algorithms
        self._keys: list[tuple[str | None, jwt.Key]] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def matching(self, key_id: str | None) -> list[jwt.Key]:
        now, known = time.monotonic(), self._known(key_id)
        is_due = not known or now > self._fetched_at + REFRESH_AFTER
        if is_due and not self._fetching and now > self._tried_at + RETRY_AFTER:
            self._fetching = asyncio.create_task(self._fetch())
        if self._fetching and (not known or now > self._tried_at + WAIT_AFTER):
            await asyncio.shield(self._fetching)
        if not self._known(None):
            detail = "The token cannot be checked, because no usable key could be fetched from the issuer."
            raise Problem(503, "issuer_unavailable", detail, {"Retry-After": f"{RETRY_AFTER:.0f}"})
        return self._known(key_id)

    def _known(self, key_id: str | None) -> list[jwt.Key]:
        is_trusted = time.monotonic() < self._fetched_at + TRUSTED_FOR
        return [key for its_id, key in self._keys if is_trusted and key_id in (None, its_id)]

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT), httpx2.AsyncClient() as http:
                listed = (await http.get(self._url)).raise_for_status().json()["keys"]
            self._keys = [(each.get("kid"), key) for each in listed for key in self._usable(each)]
            self._fetched_at = time.monotonic()
        except (httpx2.HTTPError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            warn("The keys at jwks_url could not be fetched: %r", error)
        finally:
            self._tried_at, self._fetching = time.monotonic(), None

    def _usable(self, described: dict[str, Any]) -> list[jwt.Key]:
        if described.get("use", "sig") == "sig" and described.get("kty") != "oct":
            with suppress(jwt.PyJWTError):
                keys = keys_of(jwt.PyJWK(described).key, self._algorithms)
                return [key for key in keys if described.get("alg") in (None, key.algorithm_name)]
        return []
