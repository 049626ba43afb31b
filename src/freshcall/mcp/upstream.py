"""An MCP server behind the gateway, and what tells one from another."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import msgspec

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.hashing import fingerprint
from freshcall.core.policy import Policy
from freshcall.gateway.config import Config, UpstreamConfig
from freshcall.mcp.wire import Json

# Of the few variables that a child process always inherits, these can decide which program runs, and as whom.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".sh")


def digest(value: object, size: int = 16) -> str:
    return fingerprint(msgspec.json.encode(value, order="sorted"), size)


class Upstream:
    def __init__(
        self, name: str, config: UpstreamConfig, opt_in: Callable[[Json], Policy | None] | None = None
    ) -> None:
        self.name = name
        self.config = config
        self.opt_in = opt_in
        """Where there is no config file, gives a tool its policy from its definition."""

    @cached_property
    def place(self) -> str:
        """A fingerprint of where the server is."""
        config = self.config
        return digest(config.url or ascii([config.command, os.path.realpath(config.cwd or ".")]))

    @cached_property
    def fingerprint(self) -> str:
        """Also of its script, environment and credentials: of all that it gets besides a call."""
        config = self.config
        given = config.headers if config.url else {name: os.environ.get(name) for name in _INHERITED}
        return digest(ascii([self.place, sorted({**given, **config.env}.items()), *self._scripts()]))

    def _scripts(self) -> Iterator[str]:
        """People edit their own servers without changing the version that these report."""
        for word in self.config.command:
            if word.endswith(_SCRIPTS):
                with (
                    suppress(OSError, ValueError),
                    open(os.path.join(self.config.cwd or "", word), "rb") as file,
                ):
                    yield fingerprint(file.read())


def upstreams_of(config: Config) -> list[Upstream]:
    return [Upstream(name, each) for name, each in config.upstreams.items() if each.command or each.url]


def local_caller(config: Config) -> Caller:
    """The config's `[caller]`, or else the account that this process runs under."""
    if config.caller:
        return config.caller
    import getpass
    import platform

    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):  # in a container, or with an empty environment
        user = os.path.expanduser("~") if sys.platform == "win32" else str(os.getuid())
    # On a network store, one machine's `root` must not get another's files. The host stays out of the
    # user's name, or a new container would run an old operation again.
    is_networked = "://" in (config.store or "") and not str(config.store).startswith(("sqlite:", "memory:"))
    return Caller(tenant="local", user=user, context={"host": platform.node()} if is_networked else {})


def url_settings(command: list[str], headers: list[str]) -> Json | None:
    """An upstream's table, if what a command line gave as its command is a URL."""
    if not (len(command) == 1 and command[0].startswith(("http://", "https://"))):
        if headers:
            raise ConfigError("--header goes with a URL, not with a command")
        return None
    if any(":" not in header for header in headers):
        raise ConfigError("--header: write 'Name: value'")
    pairs = (header.split(":", 1) for header in headers)
    return {"url": command[0], "headers": {name.strip(): value.strip() for name, value in pairs}}
