"""The keys that sign and verify tokens. A key's own type decides its algorithms, and never a token."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from jwt.algorithms import get_default_algorithms

from freshcall.core.errors import ConfigError
from freshcall.server.settings import KeySource

_SHORTEST_SECRET = 32


def keys_of(material: Any, algorithms: Iterable[str]) -> list[jwt.Key]:
    """One for each of the algorithms, or of all, that the material fits and is long enough for."""
    keys = []
    for name in algorithms or get_default_algorithms():
        with suppress(jwt.PyJWTError):
            keys.append(jwt.Key.load(material, name))
    return [key for key in keys if not key.Algorithm.check_key_length(key.prepared)]


def verifying_keys(source: KeySource, algorithms: list[str], folder: Path) -> list[jwt.Key]:
    what = "a public key in PEM, as `openssl pkey -pubout` gives"
    return _configured(source, algorithms, folder, load_pem_public_key, what)


def signing_key(source: KeySource, algorithms: list[str], folder: Path) -> jwt.Key:
    what = "a private key in PEM without a password"
    return _configured(source, algorithms, folder, lambda pem: load_pem_private_key(pem, None), what)[0]


def _configured(
    source: KeySource, algorithms: list[str], folder: Path, load: Callable[[bytes], Any], what: str
) -> list[jwt.Key]:
    """A secret has a setting of its own: a public key that was taken for one would let anyone sign."""
    if source.secret is None:
        try:
            material = load(
                (folder / source.key_file).read_bytes() if source.key_file else source.key.encode()
            )
        except OSError as error:
            raise ConfigError(f"key_file: cannot be read: {error}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ConfigError(f"the key is not {what}; a shared secret goes in `secret`") from None
    elif len(material := source.secret.strip()) < _SHORTEST_SECRET:
        raise ConfigError(f"secret: needs {_SHORTEST_SECRET} characters; use `openssl rand -hex 32`")
    if keys := keys_of(material, algorithms):
        return keys
    raise ConfigError(
        f"the key does not fit {' or '.join(algorithms) or 'any algorithm'}, or is too short "
        "(RSA needs 2048 bits, and a secret as many as its hash)"
    )
