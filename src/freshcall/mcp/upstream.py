"""An MCP server behind the gateway, and what tells one from another."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import msgspec

from freshcall.core.caller import Caller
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

    try:
        return Caller(tenant="local", user=getpass.getuser())
    except (KeyError, OSError):  # a container's user may have a number and no name
        return Caller(tenant="local", user=str(os.getuid()))


def is_url(command: list[str]) -> bool:
    return len(command) == 1 and command[0].startswith(("http://", "https://"))
