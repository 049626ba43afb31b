"""Switching reuse on by degrees: `mode`, `rollout` and `verify`."""

import os
import zlib

from freshcall.core.hashing import spelled_out
from freshcall.core.log import warn
from freshcall.core.packing import unpack_loosely
from freshcall.core.policy import Mode
from freshcall.engine.cache import Read
from freshcall.engine.fetching import Served, gist

MISMATCHES_TO_SHADOW = 3
"""Verified hits that were wrong, less a tenth for each that was right."""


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
        return None if position < share * 2**32 else "not rolled out to this user"
    return None


def is_sampled(call: Read) -> bool:
    share = call.tool.policy.verify
    return bool(share) and int.from_bytes(os.urandom(4)) < share * 2**32


def score_shadow(call: Read, hit: Served, truth: Served) -> None:
    counts = call.tool.counts
    counts["shadow_hit"] += 1
    counts["shadow_wrong"] += _differs(call, hit, truth)
    counts["shadow_seconds_saved"] += truth.observation.seconds


def score_verified(call: Read, hit: Served, truth: Served) -> None:
    tool, differs = call.tool, _differs(call, hit, truth)
    tool.counts["verified"] += 1
    tool.counts["verify_mismatch"] += differs
    tool.mismatches = tool.mismatches + 1 if differs else max(tool.mismatches - 0.1, 0)
    if tool.mismatches >= MISMATCHES_TO_SHADOW and tool.mode == "on":
        tool.mode = "shadow"
        tool.counts["demoted"] += 1
        warn("%s is back in shadow mode: verified hits kept differing from the origin.", tool.name)


def _differs(call: Read, hit: Served, truth: Served) -> bool:
    # From the bytes, because the caller may have changed its copy by now.
    return gist(call, unpack_loosely(hit.observation.packed or b"")) != gist(call, truth.result.value)
