"""The hit check, and moving observations between the memory tier and the store."""

from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache
from typing import Any

from freshcall.core import marks
from freshcall.core.errors import StoreDown
from freshcall.core.hashing import Hasher, spelled_out
from freshcall.core.result import Result, Status, moment
from freshcall.core.tags import fill_all
from freshcall.engine.call import Call, Key
from freshcall.engine.link import Change, Link
from freshcall.engine.observation import Kept, observation_in
from freshcall.engine.ports import Entry
from freshcall.engine.steps import Flow
from freshcall.engine.tallies import AGES
from freshcall.engine.tier import WARM_AT, Tier
from freshcall.engine.tool import ReadTool, Tool
from freshcall.engine.view import Objection

Read = Call[ReadTool]

CLOCK_SLACK = 90.0
"""An entry from further in the future means that a clock was set back, so its age is not known."""
EXPIRED_GRACE = 60.0
"""How long the store keeps an expired entry, which lets the next call say why it missed."""


class Cache:
    def __init__(self, link: Link, tools: dict[str, Tool[Any]], budget: int) -> None:
        self.link = link
        self.tier = Tier(budget)
        self._tools = tools

    def recall(self, call: Read) -> Kept | None:
        """A hit that takes no waiting, counted, if the view is current enough to say."""
        kept = self.tier.get(call.key) or self._peek(call)  # type: ignore[arg-type]
        if kept and self.link.is_current(call.monotonic, call.wall) and not self.objection(call, kept):
            self.use(call, kept)
            return kept
        return None

    def _peek(self, call: Read) -> Kept | None:
        link, key = self.link, call.key
        if key is None or link.down or link.store.is_remote:
            return None
        entry = link.store.peek(stored_key := self.stored_key(call, key))
        return self.admit(key, stored_key, entry) if entry else None

    def objection(self, call: Read, kept: Kept) -> Objection | str | None:
        """The check that hits, joins and stale results all take. A text means merely too old."""
        view, seen, tool = self.link.view, kept.observation, call.tool
        if objection := view.objection(seen.epoch, seen.clock, kept.watched):
            return objection
        is_shared = tool.sharing.share != "user"
        if is_shared and (objection := view.objection(seen.epoch, seen.oldest, self.caller_marks(call))):
            return objection
        if not seen.observed_at - CLOCK_SLACK < call.wall < seen.expires_at:
            return "expired"
        if tool.receipt_ttls and call.wall > seen.observed_at + min(tool.receipt_ttls.values()) / 2:
            return "too old for a receipt"
        return None

    def examine(self, call: Read, kept: Kept) -> Flow[Objection | str | None]:
        """`objection`, after fetching any older stamps that it needs."""
        objection = self.objection(call, kept)
        if isinstance(objection, Objection) and objection.kind == "unseen":
            yield from self.link.catch_up(kept.observation.oldest)
            return self.objection(call, kept)
        return objection

    def use(self, call: Read, kept: Kept) -> None:
        """Count a hit."""
        tool, seen = call.tool, kept.observation
        tally = tool.tallies.by_permissions.get(call.caller.permissions) or tool.tally(call.caller)
        age = call.wall - seen.observed_at  # below 0 for a call that waited for the fetch
        tally.hits_by_age[bisect_left(AGES, age)] += 1
        tally.age_seconds += age if age > 0.0 else 0.0
        tally.seconds_saved += seen.seconds
        tally.dollars_saved += tool.policy.cost

    def value(self, call: Read, kept: Kept) -> Any:
        """A private copy. Raises `Unfaithful` if the bytes cannot be turned back in this process."""
        kept.uses += 1
        if kept.uses == WARM_AT and call.key:
            self.tier.warm(call.key, kept)
        return kept.copy()

    def result(self, call: Read, kept: Kept, status: Status, reason: str | None = None) -> Result[Any]:
        seen, source = kept.observation, call.tool.source(call.caller)
        observed, expires = kept.times = kept.times or (moment(seen.observed_at), moment(seen.expires_at))
        return Result(self.value(call, kept), status, source, observed, expires, reason, seen.outcome)

    def is_outdated(self, call: Read, kept: Kept) -> bool:
        return isinstance(self.objection(call, kept), Objection)

    def caller_marks(self, call: Read) -> tuple[int, ...]:
        return _caller_marks(self.link.hasher, call.caller.tenant, call.caller.user)

    def marks(self, call: Read, needing_result: bool | None = None, result: Any = None) -> tuple[int, ...]:
        """What this read depends on. Without `result`, tags that need it widen to their family."""
        tool, caller, hasher, templates = (
            call.tool,
            call.caller,
            self.link.hasher,
            call.tool.policy.depends_on,
        )
        tenant = None if tool.is_public else caller.tenant
        tags = None if templates is None else fill_all(templates, call.roots(result), needing_result)
        of_tags = hasher.marks(marks.watched_by_tags(tenant, tool.upstream.name, tags))
        if needing_result:
            return of_tags
        of_tool = _tool_marks(hasher, tenant, tool.name, tool.version, caller.data_version)
        return self.caller_marks(call) + of_tool + of_tags

    def stored_key(self, call: Read, key: Key) -> str:
        tool, scope, arguments, variant = key
        hasher, caller, share = self.link.hasher, call.caller, tool.sharing.share
        digest = hasher.digest(spelled_out(tool.identity, variant) + scope + arguments).hex()
        user, tenant = caller.user * (share == "user"), caller.tenant * (share != "public")
        return hasher.owner(user, tenant) + digest

    def admit(self, key: Key, stored_key: str, entry: Entry) -> Kept | None:
        """Take an entry from the store into memory, unless a read that it called has since changed."""
        observation = observation_in(entry)
        if observation is None:
            return None
        for name, identity in (observation.uses or {}).items():
            if getattr(self._tools.get(name), "identity", None) != identity:
                return None
        self.tier.put(key, kept := Kept(observation, key_mark(stored_key)))
        return kept

    def keep(self, key: Key, stored_key: str, kept: Kept, claim: str | None) -> Flow[None]:
        """In memory and, unless it is private, in the store. Gives up the claim."""
        seen, tool = kept.observation, key[0]
        self.tier.put(key, kept)
        useful_until = max(seen.expires_at + (tool.policy.stale_if_error or 0), seen.outage_until)
        seconds = useful_until + EXPIRED_GRACE - self.link.clock.wall()
        entry = None if kept.is_private or seconds <= 0 else seen.entry()
        if evicted := (yield from self.put(stored_key, entry, seconds, claim)):
            tool.counts["evict"] += evicted

    def put(self, stored_key: str, entry: Entry | None, seconds: float, claim: str | None) -> Flow[int]:
        if self.link.down or not (entry or claim):
            return 0
        try:
            return (yield from self.link.ask(self.link.store.put, stored_key, entry, seconds, claim))
        except StoreDown:
            return 0

    def retire(self, mark: int, cause: str) -> Flow[None]:
        """Outdate one entry in every process, on learning that it no longer holds."""
        with suppress(StoreDown):
            if not self.link.down:
                yield from self.link.commit(Change(cause=cause, hashed=(mark,)))
                return
        self.tier.clear()


def key_mark(stored_key: str) -> int:
    """Stamping it retires every observation under this key."""
    return int(stored_key[-15:], 16)


@lru_cache(maxsize=2048)
def _caller_marks(hasher: Hasher, tenant: str, user: str) -> tuple[int, ...]:
    return hasher.marks(marks.watched_by_caller(tenant, user))


@lru_cache(maxsize=1024, typed=True)
def _tool_marks(hasher: Hasher, tenant: str | None, tool: str, *versions: object) -> tuple[int, ...]:
    named = [str(version) for version in versions if version is not None]
    return hasher.marks(marks.watched_by_tool(tenant, tool, named))
