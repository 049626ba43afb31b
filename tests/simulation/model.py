"""The promises, within their stated limits, as plain checks on the history.

It knows nothing of stamps, marks or rows, and its constants are its own, so a fault in the engine's does
not carry over.
"""

from asyncio import CancelledError

from freshcall import Refused
from freshcall.core.errors import NotAllowed, OriginUnavailable, ReplayedFailure, StoreUnavailable, TimedOut
from freshcall.core.result import Acknowledgement
from tests.simulation.shop import POLICIES, READS, RECEIPT_TTL, STALE_FOR, WRITES, OriginError

LEASE_WAIT = 0.011
HOLD_LASTS = 59
RENEWED_WITHIN = 5
TWINS_REFUSED_FOR = 590
CLOCK_DRIFT = 1


class Model:
    def __init__(self, world):
        self._world, self._history, self._timeline = world, world.history, world.timeline
        self._require = world.require

    # When a change has to be known.

    def on_effect(self, sent):
        call, now = sent.call, self._timeline.now
        order = call.arguments["order"]
        by_tool = {"notify": {"tool": "none"}, "migrate": {}, "undeclared": {}}
        selectors = {"tenant": call.caller.tenant} | by_tool.get(call.tool, {"tag": f"order:{order}"})
        sent.change = change = self._history.change(selectors, now, call)
        calm_since = max(self._history.reset_at, call.process.troubled_until, sent.at)
        if sent.is_held and self._history.reset_at < sent.admitted_at > now - HOLD_LASTS:
            change.on_record_at, change.told_at = sent.admitted_at, max(now, sent.admitted_at + LEASE_WAIT)
        elif call.process.is_alive and sent.is_running and now > calm_since + RENEWED_WITHIN:
            change.on_record_at = change.told_at = now

    def tell(self, change, delay=0.0):
        change.told_at = min(change.told_at, self._timeline.now + delay)
        change.on_record_at = min(change.on_record_at, change.told_at)

    def on_debts_paid(self, process):
        while process.untold:
            self.tell(process.untold.pop(), LEASE_WAIT)

    def _on_write_returned(self, call):
        if call.is_cancelled or not call.sent.change:
            return
        if call.result.reason if call.result else call.left_debts:
            call.sent.change.told_at_home = call.ended
            call.process.untold.append(call.sent.change)
        else:
            self.tell(call.sent.change)

    # The checks.

    def on_end(self, call):
        if call.result:
            self._require(call.is_authorized or not self._world.authorizes, 1, "not authorized", call)
        if call.tool in READS:
            self._check_read(call)
        else:
            self._check_write(call)

    def _check_read(self, call):
        if not call.process.has_recovered_since(call.began):
            is_prompt = not call.asks if call.began_in_outage else call.failed_asks <= 1
            self._require(is_prompt, 7, "a read waited for a store that was known to be down", call)
            is_reused = call.result and call.result.status in ("hit", "stale")
            self._require(not (call.began_in_outage and is_reused), 7, "reuse with the store down", call)
        if call.error:
            self._require(_is_its_own(call.error, call), 7, f"a read failed with {call.error!r}", call)
            return
        value = call.result.value
        is_as_asked = (value["tool"], value["order"]) == (call.tool, call.arguments["order"])
        self._require(is_as_asked, 1, f"the result of another call, {value}", call)
        for part in [value, *value["parts"]]:
            self._check_part(call, part)
        if call.result.receipt:
            self._require(call.result.status != "stale", 6, "a receipt for a stale result", call)
            self._history.receipts[call.result.receipt] = call

    def _check_part(self, call, part):
        policy, fetched_for = POLICIES[part["tool"]], self._world.callers[part["for"]]
        is_shared = _scope(fetched_for, policy.share) == _scope(call.caller, policy.share)
        self._require(is_shared, 1, f"a result that was fetched for {fetched_for}", call)
        self._require(policy.permissions <= call.caller.permissions, 1, "a permission was skipped", call)
        bound = policy.ttl + CLOCK_DRIFT + (0 if call.result.status == "hit" else STALE_FOR)
        for change in self._missed_by(part, call.caller):
            self._require(not change.is_told_to(call), 2, "an outdated result", call, change)
            self._require(call.began < change.at + bound, 2, "a result past its TTL", call, change)

    def _check_write(self, call):
        error = call.error
        is_replay = isinstance(error, ReplayedFailure) or (call.result and call.result.status == "replayed")
        if error and not isinstance(error, Refused | ReplayedFailure):
            self._require(_is_its_own(error, call), 7, f"a write failed with {error!r}", call)
        if isinstance(error, StoreUnavailable):
            self._require(
                call.operation or POLICIES[call.tool].receipt_from, 7, "a plain write refused", call
            )
        if call.sent:
            self._require(not (is_replay or isinstance(error, Refused)), 5, "it ran, and said not", call)
            self._on_write_returned(call)
        elif is_replay:
            self._check_replay(call)
        elif not (call.is_cancelled or isinstance(error, StoreUnavailable | NotAllowed)):
            self._require(error, 5, "it did not run, and said that it did", call)
            for first in self._runs_of(call):
                is_acknowledged = first.call.result and not first.call.result.reason
                if is_acknowledged and first.call.ended < call.began and first.call.request == call.request:
                    self._require(False, 5, f"no replay, but {error!r}", call, first.call)

    def _check_replay(self, call):
        runs = [sent for sent in self._runs_of(call) if sent.change and sent.call.request == call.request]
        self._require(runs, 5, "a replay of something that did not happen", call)
        if runs and call.result and not isinstance(call.result.value, Acknowledgement):
            self._require(call.result.value["change"] == runs[0].change.number, 5, "a wrong replay", call)
        for sent in runs:
            self.tell(sent.change)

    def on_sent(self, sent):
        call = sent.call
        self._require(not call.sent, 5, "one call ran twice", call)
        for first in self._runs_of(call):
            self._require(False, 5, "an operation ran twice", call, first.call)
        if call.tool in WRITES and sent.is_held:
            self._check_twins(sent)
        if POLICIES[call.tool].receipt_from:
            self._check_receipt(call)
        call.sent = sent
        self._history.sent.append(sent)

    def _check_twins(self, sent):
        for first in self._history.sent:
            earlier = first.call
            is_unknown = earlier.error and not (
                first.is_answered or first.is_cleared_up or earlier.is_cancelled
            )
            is_recent = sent.at - TWINS_REFUSED_FOR < first.at and earlier.ended < sent.call.began
            if (
                is_unknown
                and is_recent
                and first.is_held
                and not earlier.failed_asks
                and not earlier.left_debts
            ):
                self._require(
                    earlier.request != sent.call.request, 5, "the twin of an unknown", sent.call, earlier
                )

    def _check_receipt(self, call):
        read = self._history.receipts.get(call.receipt)
        self._require(read and read.caller == call.caller, 6, "a receipt that is not the caller's", call)
        if not read:
            return
        self._require(
            read.arguments["order"] == call.arguments["order"], 6, "a receipt for another order", call
        )
        age = self._world.wall_at(call.began) - read.result.observed_at.timestamp()
        self._require(age < RECEIPT_TTL + CLOCK_DRIFT or call.tool == "ship", 6, "an expired receipt", call)
        for first in self._history.sent:
            is_spent = first.call.receipt == call.receipt and not first.is_void
            self._require(not is_spent, 6, "a spent receipt", call, first.call)

    def check_grounds(self):
        """At the end, because a rival that was admitted first may take effect long afterwards."""
        for sent in self._history.sent:
            call, read = sent.call, self._history.receipts.get(sent.call.receipt)
            for change in self._missed_by(read.result.value, call.caller) if read else ():
                is_known = change.on_record_at < sent.admitted_at or change.is_told_to(call)
                self._require(
                    change.by is call or not is_known, 6, "it rests on an outdated read", call, change
                )

    def _runs_of(self, call):
        same = (sent for sent in self._history.sent if sent.call.operation == call.operation)
        return [sent for sent in same if not sent.is_void] if call.operation else []

    def _missed_by(self, value, reader):
        return [
            change for change in self._history.changes[value["as_of"] :] if _affects(change, value, reader)
        ]


def _scope(caller, share):
    tenant = (caller.tenant, caller.permissions) if share != "public" else None
    return caller.locale, tenant, caller.user if share == "user" else None


def _affects(change, value, reader):
    wanted, tool = change.selectors, value["tool"]
    is_write, is_public = change.by.tool != "invalidate", POLICIES[tool].share == "public"
    if wanted.get("tenant", reader.tenant) != reader.tenant and not (
        is_public and (is_write or "tag" in wanted)
    ):
        return False
    if "tag" in wanted:
        if tool in ("report", "dashboard"):  # one follows its upstream's writes, the other only its parts
            return tool == "report" and is_write
        return tool == "list_orders" or wanted["tag"] in ("order:*", f"order:{value['order']}")
    if is_write and tool == "dashboard":
        return False
    return wanted.get("tool", tool) == tool and wanted.get("user", reader.user) == reader.user


def _is_its_own(error, call):
    """Whether the error comes of this call's own origin, limits or cancellation, and not of another's."""
    if isinstance(error, OriginError):
        return call in (error.call, error.call.outer)
    if isinstance(error, CancelledError):
        return call.is_cancelled or call.outer
    return isinstance(error, TimedOut | NotAllowed | OriginUnavailable)
