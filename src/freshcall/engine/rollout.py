"""Switching reuse on by degrees (`mode`, `rollout`, `verify`), and noticing when it goes wrong."""

import os
import zlib
from contextlib import suppress

from freshcall.core.errors import Refused, StoreDown
from freshcall.core.hashing import spelled_out
from freshcall.core.log import warn
from freshcall.core.outcomes import RESULTS, Outcome
from freshcall.core.packing import unpack_loosely
from freshcall.core.policy import Mode
from freshcall.core.result import Status
from freshcall.engine.cache import Cache, Read, key_mark
from freshcall.engine.desk import Desk
from freshcall.engine.fetching import Served
from freshcall.engine.link import Change, Link
from freshcall.engine.observation import Observation
from freshcall.engine.origin import judged
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Records
from freshcall.engine.steps import Flow
from freshcall.engine.tool import ReadTool

MISMATCHES_TO_SHADOW = 3
"""Verified hits that were wrong, less a tenth for each that was right."""
FOLLOW_EVERY = 1.0
"""Seconds within which a process learns that another has put a tool back in shadow mode."""
NOT_ROLLED_OUT = "not rolled out to this user"

_WITHDRAWN = frozenset({Outcome.DENIED, Outcome.REJECTED})
_ANSWERS = RESULTS | _WITHDRAWN | {Outcome.FAILED}


def exclusion(call: Read, gateway_mode: Mode) -> str | None:
    """Why this call takes no part in reuse, if it takes none."""
    tool, caller = call.tool, call.caller
    if gateway_mode == "off" or tool.mode == "off":
        return "reuse is switched off"
    if not tool.policy.ttl:
        return "ttl is 0"
    if (share := tool.policy.rollout) < 1:
        # The same in every process, and raising the share only ever adds users.
        position = zlib.crc32(spelled_out(tool.name, caller.tenant, caller.user)) * 0x9E3779B1 % 2**32
        return None if position < share * 2**32 else NOT_ROLLED_OUT
    return None


def is_sampled(call: Read) -> bool:
    share = call.tool.policy.verify
    return bool(share) and int.from_bytes(os.urandom(4)) < share * 2**32


def shadow_reason(tool: ReadTool) -> str:
    return "shadow mode" + ", because verified hits kept differing" * (tool.mode != tool.policy.mode)


def score_shadow(link: Link, call: Read, hit: Served, asking: Flow[Served]) -> Flow[Served]:
    """Carry out `asking`, and count whether the hit would have been wrong."""
    try:
        truth = yield from asking
    except Exception as error:
        _count_shadow(call, hit, (yield from _is_wrong(link, call, hit.observation, error)))
        raise
    _count_shadow(call, hit, (yield from _is_wrong(link, call, hit.observation, truth)))
    return truth


def score_verified(
    cache: Cache, records: Records, call: Read, hit: Served, truth: Served | Exception
) -> Flow[None]:
    tool, is_wrong = call.tool, (yield from _is_wrong(cache.link, call, hit.observation, truth))
    if is_wrong is None:
        return
    if is_wrong and (isinstance(truth, Exception) or truth.result.outcome not in RESULTS):
        tool.counts["freshness_violation"] += 1  # a new result would have seen to both
        yield from cache.retire(hit.observation.id, "an error from the origin")
    tool.mismatches = tool.mismatches + 1 if is_wrong else max(tool.mismatches - 0.1, 0)
    if tool.mismatches >= MISMATCHES_TO_SHADOW and tool.mode == "on":
        _demote(tool)
        tool.counts["demoted"] += 1
        row = Row(demotion_key(records, tool), b"", "demoted", lifetime=records.retention)
        with suppress(StoreDown):
            yield from records.link.commit(Change(batch=Batch([row])))
    if is_wrong:
        tool.tally(call.caller).counts["verify_mismatch"] += 1
    tool.counts["verified"] += 1


def follow_demotion(records: Records, call: Read) -> Flow[None]:
    tool = call.tool
    if not (tool.policy.verify and tool.mode == "on") or records.link.down:
        return
    if not 0 <= call.monotonic - tool.followed_at < FOLLOW_EVERY:
        tool.followed_at = call.monotonic
        with suppress(StoreDown):
            if any((yield from records.read([demotion_key(records, tool)]))):
                _demote(tool)


def demotion_key(records: Records, tool: ReadTool) -> str:
    """By identity, so that a new policy or version starts with a clean record."""
    return records.name("demoted", tool.declaration)


def count_violation(link: Link, call: Read, seen: Observation, value: object) -> Flow[None]:
    """For an entry that could still have been served when the origin gave `value`."""
    if _differs(call, seen, value) and (yield from _is_unexplained(link, seen)):
        call.tool.counts["freshness_violation"] += 1


def correct(desk: Desk, call: Read) -> Flow[None]:
    """Outdate the entry for this call in every process; with the store down, once it is back."""
    if call.key:
        mark = key_mark(desk.cache.stored_key(call, call.key))
        yield from desk.debts.deliver(Change(cause="a correction", hashed=(mark,)))
        yield from desk.link.wait_out_lease(desk.link.clock.monotonic())


def _demote(tool: ReadTool) -> None:
    tool.mode = "shadow"
    warn(
        "%s is back in shadow mode: verified hits kept differing from the origin. "
        "Change its policy or version to switch it on again.",
        tool.name,
    )


def _count_shadow(call: Read, hit: Served, is_wrong: bool | None) -> None:
    if is_wrong is not None:
        counts = call.tool.counts
        counts["shadow_hit"] += 1
        if not is_wrong:
            counts["shadow_seconds_saved"] += hit.observation.seconds
            counts["shadow_dollars_saved"] += call.tool.policy.cost
        call.tool.tally(call.caller).counts["shadow_wrong"] += is_wrong


def _is_wrong(link: Link, call: Read, seen: Observation, truth: Served | Exception) -> Flow[bool | None]:
    """None where that cannot be told: the origin was down, or a known change came in between."""
    if isinstance(truth, Exception):
        if isinstance(truth, Refused) or judged(call.tool, None, truth).outcome not in _WITHDRAWN:
            return None
    elif truth.result.outcome not in _ANSWERS or truth.result.status is Status.STALE:
        return None
    elif not _differs(call, seen, truth.result.value):
        return False
    return (yield from _is_unexplained(link, seen)) or None


def _is_unexplained(link: Link, seen: Observation) -> Flow[bool]:
    """A difference that a write explains, in any process, is not the policy's fault."""
    try:
        yield from link.catch_up_unless_down()
        return not (yield from link.check(seen.epoch, seen.clock, seen.marks))
    except StoreDown:
        return False


def _differs(call: Read, seen: Observation, value: object) -> bool:
    # From the bytes, because the caller may have changed its copy by now.
    return call.tool.gist(unpack_loosely(seen.packed or b"")) != call.tool.gist(value)
