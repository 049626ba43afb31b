"""Recordings and reports hold data, so their files are private to their owner."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from freshcall.core.errors import ConfigError

_OWNER_ONLY = 0o600


def open_private(path: Path, mode: str, buffering: int = -1) -> BinaryIO:
    """Also makes private a file that was there before. Raises `OSError`."""
    return open(path, mode, buffering, opener=_private_descriptor)  # type: ignore[return-value]


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write to {path}: {error.strerror}") from None


def _private_descriptor(path: str, flags: int) -> int:
    descriptor = os.open(path, flags, _OWNER_ONLY)
    try:
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode) and stat.S_IMODE(mode) != _OWNER_ONLY:
            os.chmod(path, _OWNER_ONLY)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
