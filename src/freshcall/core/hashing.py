"""Keyed hashes: the only form in which keys, users and tags reach a store."""

import os
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from freshcall.core.marks import Mark


class Hasher:
    def __init__(self, secret: str, application: str) -> None:
        self.secret = secret
        self._keyed = blake2b(key=blake2b(spelled_out(secret, application)).digest(), digest_size=20)
        self.mark = lru_cache(maxsize=4096)(self._mark)
        self.owner = lru_cache(maxsize=256)(self._owner)

    def digest(self, data: bytes) -> bytes:
        state = self._keyed.copy()
        state.update(data)
        return state.digest()

    def _mark(self, mark: Mark) -> int:
        """63 bits. Two marks that collide only outdate each other."""
        return int.from_bytes(self.digest(spelled_out(*mark))[:8]) >> 1

    def marks(self, marks: Iterable[Mark]) -> tuple[int, ...]:
        return tuple(map(self.mark, marks))

    def _owner(self, user: str, tenant: str | None) -> str:
        """What the keys of a user's entries start with, so that they can be erased. "" stands for shared."""
        of_user = self.digest(b"owner" + user.encode(errors="surrogatepass"))[:8]
        of_tenant = (
            b"" if tenant is None else self.digest(of_user + tenant.encode(errors="surrogatepass"))[:4]
        )
        return (of_user + of_tenant).hex()


def spelled_out(*parts: str) -> bytes:
    """Several texts as bytes, such that no other texts give the same bytes."""
    return "".join([f"{len(part)}:{part}" for part in parts]).encode(errors="surrogatepass")


def fingerprint(data: bytes, size: int = 16) -> str:
    """A hash without the secret, for what must outlive a change of secret."""
    return blake2b(data, digest_size=size).hexdigest()


def random_token(size: int = 8) -> str:
    return os.urandom(size).hex()
