"""From a command's options to its gateway. No Typer here, so that `call` can start without it."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.core.plain import plain
from freshcall.core.policy_fields import imported
from freshcall.core.quantities import suggestion
from freshcall.gateway.config import Config
from freshcall.gateway.config_file import load_config, parse_config
from freshcall.gateway.facade import Gateway
from freshcall.stores import default_names, default_url, sqlite_path


def open_config(path: Path | None, name: str | None = None) -> Config:
    if name and not path:
        if name not in (names := default_names()):
            raise ConfigError(
                f"no gateway named {name!r} has used the default store; {suggestion(name, names)}"
            )
        return parse_config({"name": name})
    return load_config(path or os.environ.get("FRESHCALL_CONFIG") or "freshcall.toml")


def open_gateway(path: Path | None, app: str | None = None, name: str | None = None) -> Gateway:
    if app is None:
        return Gateway.from_config(open_config(path, name))
    sys.path.insert(0, os.getcwd())
    if not isinstance(gateway := imported(app), Gateway):
        raise ConfigError(f"--app: {app!r} is not a Gateway; write module:variable")
    return gateway


def open_used(path: Path | None, app: str | None = None, name: str | None = None) -> Gateway:
    """For commands that would report success on a new, empty store while the real one is elsewhere."""
    if app is None:
        config = open_config(path, name)
        file = sqlite_path(config.store or default_url(config.name))
        if file and not file.exists():
            raise ConfigError(
                f"nothing has used the store {file} yet; check `name` and `store` in the config"
            )
    return open_gateway(path, app, name)


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(plain(value))) + b"\n")
