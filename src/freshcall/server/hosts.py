"""Checks on Host and Origin, which keep a web page from using its visitor's way to this server."""

from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from freshcall.core.errors import ConfigError
from freshcall.server.problems import Problem
from freshcall.server.requests import Headers
from freshcall.server.settings import Settings

_FORWARDED = (b"forwarded", b"x-forwarded-for", b"x-real-ip")


class Hosts:
    def __init__(self, settings: Settings) -> None:
        self._names = ("localhost", *settings.allowed_hosts)
        self._origins = settings.allowed_origins
        self.check = lru_cache(maxsize=256)(self._check)

    def _check(self, host_header: bytes, origin_header: bytes | None) -> None:
        host = host_header.decode("latin-1").lower()
        if not self._is_ours(host):
            detail = "This server does not answer to that host name. Add it to allowed_hosts under [server]."
            raise Problem(421, "wrong_host", detail)
        if origin_header is not None:
            origin = origin_header.decode("latin-1").lower()
            if origin not in (f"http://{host}", f"https://{host}", *self._origins):
                detail = (
                    "Pages of that origin may not call this server. Add it to allowed_origins under [server]."
                )
                raise Problem(403, "wrong_origin", detail)

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            # DNS rebinding needs a name, so any address will do.
            return any(fnmatchcase(name, glob) for glob in self._names) or bool(ip_address(name))
        except ValueError:
            return False


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_loopback(host: str) -> None:
    if not is_loopback(host):
        raise ConfigError(f"--no-auth serves only this machine, so it cannot listen on {host!r}")


def check_local(scope: Scope, headers: Headers) -> None:
    """A reverse proxy on this machine would make everyone look local, so its headers are refused too."""
    peer = scope.get("client")
    if not (peer and is_loopback(peer[0])) or not headers.keys().isdisjoint(_FORWARDED):
        raise Problem(403, "not_local", "Without authentication, this server answers only its own machine.")
