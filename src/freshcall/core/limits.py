"""How much freshcall takes on. Past a limit a call still runs, uncached."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True):
    memory: int = 64 << 20
    """Bytes of memory for cached results, for each gateway in a process."""
    disk: int = 512 << 20
    """Bytes of cached results in a SQLite store."""
    argument_size: int = 1 << 20
    result_size: int = 16 << 20
    depth: int = 100
    """Levels of nesting, in arguments and in results."""
