"""A 2025 MCP session's ID. It carries the handshake, signed, so that any replica can take the session on."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec
from msgspec import Struct, field

from freshcall.core.caller import Caller
from freshcall.core.hashing import Hasher, random_token, spelled_out
from freshcall.mcp.wire import Json

_FORMAT = "mcp-session-1"
_LONGEST_CAPABILITIES = 400


class Handshake(Struct, frozen=True, array_like=True):
    version: str
    capabilities: Json
    nonce: str = field(default_factory=lambda: random_token(12))


def session_id(hasher: Hasher, caller: Caller, version: str, capabilities: Json) -> str:
    if len(msgspec.json.encode(capabilities)) > _LONGEST_CAPABILITIES:
        capabilities = {name: {} for name in capabilities}
    payload = urlsafe_b64encode(msgspec.json.encode(Handshake(version, capabilities))).decode()
    return f"{payload}.{_signature(hasher, caller, payload)}"


def handshake_in(hasher: Hasher, caller: Caller, given: str) -> Handshake | None:
    """None unless the ID was issued to this user."""
    payload, _, signature = given.partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(hasher, caller, payload).encode()):
        return None
    return msgspec.json.decode(urlsafe_b64decode(payload), type=Handshake)


def _signature(hasher: Hasher, caller: Caller, payload: str) -> str:
    return hasher.digest(spelled_out(_FORMAT, caller.tenant, caller.user, payload)).hex()
