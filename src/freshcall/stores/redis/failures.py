"""What went wrong with Redis, as a `StoreDown` that names the fix where there is one."""

from redis import exceptions

from freshcall.core.errors import StoreDown, WrongStore
from freshcall.stores.redis.url import Target

FAILURES = (exceptions.RedisError, OSError, UnicodeError)

_ADVICE = {
    "Error compiling script": "it needs Redis 7 or Valkey",
    "mismatch, certificate": "the URL, sentinels and cluster must give hosts that the certificate names",
    "CERTIFICATE_VERIFY_FAILED": "add ?ssl_ca_certs=FILE to the URL for a private authority",
    "DB index is out of range": "end the URL with another database number",
    "SELECT is not allowed": "leave the database number out of the URL",
    "cluster support disabled": "leave +cluster out of the URL",
    "command called from script": "scripts must be able to call INFO and TIME",
    "unknown command": "the URL must lead to the kind of server that its scheme names",
    "NEWER ": "upgrade freshcall",
}
# A mistake about TLS looks just like a server that is down.
_HUNG_UP = ("reset by peer", "closed by server", "Broken pipe")
_WITHOUT_TLS = _HUNG_UP, "it may want TLS, which is rediss://"
_WITH_TLS = (
    (*_HUNG_UP, "Timeout connecting", "SSL", "EOF"),
    "it may want a client certificate (ssl_certfile), or have no TLS on this port",
)


class Full(StoreDown):
    """Redis is at its `maxmemory`, and the command did not run."""


class Moving(StoreDown):
    """A key's slot is on its way to another node, and the command did not run."""


def explained(error: Exception, target: Target, has_ever_answered: bool) -> StoreDown:
    said = target.without_passwords(f"Redis: {error}").rstrip(". ")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Full(said)
    if isinstance(error, exceptions.AskError | exceptions.MovedError | exceptions.TryAgainError):
        return Moving(said)
    if isinstance(error, exceptions.AuthenticationError):
        more = ", and sentinel_password for the sentinels" if target.kind == "sentinel" else ""
        return WrongStore(f"{said}; check the user and password in the URL{more}")
    if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in str(error):
        return WrongStore(f"{said}; give this user the permission")
    for sign, advice in _ADVICE.items():
        if sign in str(error):
            return WrongStore(f"{said.replace('NEWER ', '')}; {advice}")
    signs, doubt = _WITHOUT_TLS if target.tls is None else _WITH_TLS
    if not has_ever_answered and any(sign in str(error) for sign in signs):
        return StoreDown(f"{said}; if it is up, {doubt}")
    return StoreDown(said)
