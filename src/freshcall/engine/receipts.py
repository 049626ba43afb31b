"""Receipts: the server's own note of a read, which a write must rest on."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from freshcall.core.caller import Caller, Sharing
from freshcall.core.errors import ReceiptRefused, StoreDown, Unfaithful
from freshcall.core.hashing import fingerprint, random_token, spelled_out
from freshcall.core.outcomes import RESULTS
from freshcall.core.packing import pack, unpack
from freshcall.core.result import Status
from freshcall.engine.cache import Cache, Read
from freshcall.engine.call import Call
from freshcall.engine.fetching import Served
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Records, encode
from freshcall.engine.steps import Flow
from freshcall.engine.tool import ReadTool

REMEMBERED = 600.0
"""How long past its expiry a receipt is kept, so that a refusal can say that it expired."""


class Receipt(Struct, frozen=True):
    read: str
    holder: str
    """A fingerprint of the caller and session."""
    arguments: Mapping[str, bytes]
    """Each packed by itself, so that one can be compared with the write's."""
    epoch: str
    clock: int
    marks: tuple[int, ...]
    observed_at: float
    gist: bytes | None
    """A keyed hash of the value."""
    is_private: bool = False
    """Whether `arguments` are keyed hashes."""
    spent_by: str | None = None

    def read_arguments(self) -> dict[str, Any]:
        return {} if self.is_private else {name: unpack(packed) for name, packed in self.arguments.items()}


class Presented(Struct):
    """A receipt that a write came with."""

    token: str
    row: Row
    receipt: Receipt


def key_of(records: Records, caller: Caller, token: str) -> str:
    """Under its owner's name, so that to anyone else it does not exist."""
    return records.name("receipt", caller.tenant, caller.user, token)


def row_of(records: Records, caller: Caller, key: str, receipt: Receipt, lifetime: float | None) -> Row:
    labels = records.owner_labels(caller.tenant, caller.user)
    return Row(key, encode(receipt), random_token(), labels, receipt.observed_at, lifetime)


def holder_of(read: ReadTool, call: Call[Any]) -> str:
    setting = spelled_out(call.caller.session or "", read.home, call.options.variant)
    return fingerprint(setting + call.caller.scope(Sharing("user", read.policy.vary)))


def gist_hash(cache: Cache, read: ReadTool, value: Any) -> bytes | None:
    said = read.gist(value)
    return said and cache.link.hasher.digest(said)


def noted(cache: Cache, is_private: bool, argument: Any) -> bytes:
    packed = pack(argument, canonical=True)
    return cache.link.hasher.digest(packed) if is_private else packed


def mint(cache: Cache, records: Records, call: Read, served: Served) -> Flow[str | None]:
    tool, caller, seen, result = call.tool, call.caller, served.observation, served.result
    if result.status is Status.STALE or result.outcome not in RESULTS or cache.link.down or not seen.epoch:
        return None
    if served.frame and served.frame.is_unwatched:
        return None
    keyed = tool.parameters.deciding(call.arguments, tool.hidden)
    try:
        receipt = Receipt(
            tool.name,
            holder_of(tool, call),
            {name: noted(cache, tool.policy.sensitive, value) for name, value in keyed.items()},
            seen.epoch,
            seen.clock,
            seen.marks + cache.caller_marks(call),
            seen.observed_at,
            gist_hash(cache, tool, result.value),
            tool.policy.sensitive,
        )
        token = f"r_{random_token(10)}"
        lifetime = max(tool.receipt_ttls.values()) + REMEMBERED
        row = row_of(records, caller, key_of(records, caller, token), receipt, lifetime)
        yield from cache.link.commit(Change(batch=Batch([row])))
    except (Unfaithful, StoreDown):
        return None
    return token


def refusal(cause: str, write: str, read: str, because: str) -> ReceiptRefused:
    return ReceiptRefused(
        f"{write} did not run: {because}. If it is still wanted, call {read} again, "
        "check its result, and pass its new receipt.",
        code=f"receipt_{cause}",
    )
