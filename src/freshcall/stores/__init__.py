"""Where entries, stamps and the ledger live."""

from pathlib import Path
from typing import Any, cast

from freshcall.core.clock import Clock
from freshcall.core.errors import ConfigError
from freshcall.core.limits import Limits
from freshcall.engine.ports import Store
from freshcall.stores.split import SplitStore

_SQLITE = "sqlite:///"
_REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys")


def open_stores(store: str | Store, ledger: str | Store | None, *details: Any) -> Store:
    """One store, or two that act as one. `details` are those of `open_store`."""

    def opened(url: str | Store) -> Store:
        return open_store(url, *details) if isinstance(url, str) else url

    if ledger and ledger != store:
        return cast(Store, SplitStore(opened(store), opened(ledger)))
    return opened(store)


def open_store(url: str, application: str, clock: Clock, limits: Limits) -> Store:
    scheme, separator, _ = url.partition("://")
    if url == "memory://":
        from freshcall.stores.memory import MemoryStore

        return MemoryStore(clock, limits.memory, is_shared=False)
    if path := sqlite_path(url):
        from freshcall.stores.sqlite import SqliteStore

        return SqliteStore(path, clock, limits.disk)
    if separator and scheme.partition("+")[0] in _REDIS_SCHEMES:
        try:
            from freshcall.stores.redis import RedisStore
        except ModuleNotFoundError:
            raise ConfigError("a Redis store needs the redis extra: install freshcall[redis]") from None
        return RedisStore(url, application)
    # Only the scheme is shown, because the rest may hold a password.
    raise ConfigError(
        f"{scheme + separator!r} is not a store; use memory://, sqlite:///relative/path.db, "
        "sqlite:////absolute/path.db or redis://host:port"
    )


def sqlite_path(url: str) -> Path | None:
    path = url.removeprefix(_SQLITE) if url.startswith(_SQLITE) else ""
    return Path(path).expanduser() if path and path != ":memory:" else None


def default_url(application: str) -> str:
    from urllib.parse import quote

    return f"{_SQLITE}{_default_folder() / quote(application, safe='')}.db"


def default_names() -> list[str]:
    """Of the gateways that have used the default store."""
    from urllib.parse import unquote

    return sorted(unquote(file.stem) for file in _default_folder().glob("*.db"))


def _default_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("freshcall", appauthor=False)
