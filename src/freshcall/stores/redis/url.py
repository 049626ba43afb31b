"""What a Redis URL says. No message repeats any part of one that could be a password."""

import os
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import converted, one_of, positive_seconds
from freshcall.core.quantities import suggestion

Address = tuple[str, int]

_SCHEMES = {
    f"{name}{tls}{suffix}": (suffix.lstrip("+"), bool(tls))
    for name in ("redis", "valkey")
    for tls in ("", "s")
    for suffix in ("", "+sentinel", "+cluster")
}
_ENCODE = "in a user name or password, write / ? # @ [ ] as %2F %3F %23 %40 %5B %5D"


class Target(Struct, frozen=True):
    kind: str
    """Sentinel, cluster, or empty to ask the server."""
    addresses: list[Address]
    service: str
    """The name under which sentinels know the primary."""
    tls: dict[str, Any] | None
    login: dict[str, Any]
    sentinel_login: dict[str, Any]
    timeout: float = 0.2
    replicas: int = 0
    durable: bool = False

    def __repr__(self) -> str:
        return f"Target({self.addresses})"

    def without_passwords(self, text: str) -> str:
        for login in (self.login, self.sentinel_login):
            if login["password"]:
                text = text.replace(login["password"], "***")
        return text


def parse(url: str) -> Target:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise ConfigError(f"the Redis URL cannot be read; {_ENCODE}") from None
    if parts.scheme not in _SCHEMES:
        raise ConfigError(f"{parts.scheme}:// is not a Redis scheme; {suggestion(parts.scheme, _SCHEMES)}")
    if parts.fragment or "@" in parts.path + parts.query:
        raise ConfigError(f"the Redis URL has a # or a misplaced @; {_ENCODE}")
    kind, uses_tls = _SCHEMES[parts.scheme]
    try:  # a + in a password or a file name is a +
        options = converted(dict(parse_qsl(parts.query.replace("+", "%2B"), True)), _OPTIONS)
    except ConfigError as error:
        raise ConfigError(f"the Redis URL: {error}") from None
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    if tls and not uses_tls:
        raise ConfigError(f"{next(iter(tls))} needs TLS; start the URL with rediss")
    if tls:
        _check_files(tls)
    steps = [unquote(step) for step in parts.path.split("/") if step]
    if kind == "sentinel" and not steps:
        raise ConfigError("name the primary that the sentinels watch: redis+sentinel://host:26379/NAME")
    service = steps.pop(0) if kind == "sentinel" else ""
    if len(steps) > 1 or (steps and not steps[0].isdecimal()):
        raise ConfigError("a Redis URL ends with a database number, as in redis://host:6379/0, or with none")
    login = {name: options.pop(name, None) for name in ("username", "password", "db")}
    login["username"] = unquote(parts.username or "") or login["username"]
    login["password"] = unquote(parts.password or "") or login["password"]
    login["db"] = int(steps[0]) if steps else login["db"]
    sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return Target(
        kind,
        _addresses(parts.netloc, kind),
        service,
        tls if uses_tls else None,
        login,
        sentinel_login,
        **options,
    )


def _addresses(netloc: str, kind: str) -> list[Address]:
    usual_port = 26379 if kind == "sentinel" else 6379
    try:
        hosts = [urlsplit(f"//{host.strip()}") for host in netloc.rpartition("@")[2].split(",")]
        addresses = [(host.hostname or "localhost", host.port or usual_port) for host in hosts]
    except ValueError:
        raise ConfigError("the Redis URL has a bad host or port; write redis://:password@host:6379") from None
    if len(addresses) > 1 and not kind:
        raise ConfigError("several hosts need redis+cluster:// or redis+sentinel://")
    return addresses


def _check_files(tls: dict[str, Any]) -> None:
    """Or else a bad one would look like a server that is down."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if "ssl_ca_certs" in tls:
        try:
            context.load_verify_locations(tls["ssl_ca_certs"])
        except OSError as error:
            raise ConfigError(f"ssl_ca_certs must be a PEM file of certificates: {error}") from None
    if tls.keys() & {"ssl_certfile", "ssl_keyfile"}:
        try:
            context.load_cert_chain(tls.get("ssl_certfile", ""), tls.get("ssl_keyfile"), password="")
        except OSError as error:
            needed = "a PEM certificate and its key, without a passphrase"
            raise ConfigError(f"ssl_certfile and ssl_keyfile must be {needed}: {error}") from None


def _flag(text: str) -> bool:
    return bool(one_of("true", "false")(text) == "true")


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ConfigError(f"{text!r} is not a whole number")
    return int(text)


def _file(text: str) -> str:
    if not os.path.isfile(path := os.path.expanduser(text)):
        raise ConfigError(f"there is no file {text!r}")
    return os.path.abspath(path)


_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "timeout": positive_seconds,
    "replicas": _whole_number,
    "durable": _flag,
    "db": _whole_number,
    "username": str,
    "password": str,
    "sentinel_username": str,
    "sentinel_password": str,
    "ssl_ca_certs": _file,
    "ssl_certfile": _file,
    "ssl_keyfile": _file,
    "ssl_check_hostname": _flag,
    "ssl_cert_reqs": one_of("required", "none"),
}
