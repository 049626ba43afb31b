"""Which sessions are told of which changes: those that hold a receipt for the entity, or subscribed to it."""

import time
from collections.abc import Collection, Iterable, Mapping
from threading import RLock
from typing import TYPE_CHECKING

from freshcall.core.caller import Caller
from freshcall.feeds.home.mirror import State, Transition
from freshcall.feeds.home.settings import Entities

if TYPE_CHECKING:
    from freshcall.conversation.notices import Notice

MOST_SESSIONS = 10_000
"""Past this, the one that has been idle longest is forgotten."""
_LONGEST_TEXT = 400


class _Session:
    def __init__(self) -> None:
        from freshcall.conversation.notices import NoticeBox  # not needed by a one-off call

        self.box = NoticeBox()
        self.receipts: dict[str, float] = {}
        """Until when each entity is covered by one."""
        self.subscribed: Collection[str] = ()


class Audience:
    def __init__(self, announced: Entities) -> None:
        """Every session is told of the `announced` entities."""
        self.is_kept = False
        """Whether anyone could come for notices. A process that does not run the feed keeps none."""
        self._announced = announced
        self._sessions: dict[tuple[str, str, str | None], _Session] = {}
        self._by_entity: dict[str, set[_Session]] = {}
        self._lock = RLock()

    def gave_receipt(self, caller: Caller | None, entities: Iterable[str], seconds: float) -> None:
        """With no `seconds`, the receipt is used up."""
        if not (caller and self.is_kept):
            return
        with self._lock:
            session, now = self._session(caller), time.monotonic()
            session.receipts |= dict.fromkeys(entities, now + seconds)
            for entity, until in list(session.receipts.items()):
                if until <= now:
                    del session.receipts[entity]
                self._index(session, [entity])

    def subscribe(self, caller: Caller, entities: Collection[str]) -> None:
        with self._lock:
            session = self._session(caller)
            before, session.subscribed = session.subscribed, set(entities)
            self._index(session, [*before, *entities])

    def take(self, caller: Caller) -> "list[Notice]":
        with self._lock:
            return self._session(caller).box.take()

    def tell(self, change: Transition, voids_receipts: bool) -> None:
        entity, now = change.entity, time.monotonic()
        with self._lock:
            told = [
                session
                for session in self._by_entity.get(entity, ())
                if entity in session.subscribed or (voids_receipts and now < session.receipts[entity])
            ]
            if sessions := self._sessions.values() if entity in self._announced else told:
                _deliver(sessions, entity, _describe(change), change.new.updated_at if change.new else None)

    def tell_all(self, key: str, text: str) -> None:
        """Every session that follows anything."""
        with self._lock:
            now = time.monotonic()
            following = [
                session
                for session in self._sessions.values()
                if self._announced.patterns
                or session.subscribed
                or now < max(session.receipts.values(), default=0)
            ]
            _deliver(following, key, text)

    def restate(self, caller: Caller, key: str, states: Mapping[str, State]) -> None:
        with self._lock:
            session = self._session(caller)
            for entity, state in states.items():
                if entity in session.subscribed or entity in self._announced:
                    _deliver([session], entity, f"{entity} is {state.state}")
            _deliver([session], key, "The home may have changed since it was last read.")

    def _session(self, caller: Caller) -> _Session:
        key = caller.tenant, caller.user, caller.session
        known = self._sessions.pop(key, None)
        session = self._sessions[key] = known or _Session()
        if len(self._sessions) > MOST_SESSIONS:
            idle = self._sessions.pop(next(iter(self._sessions)))
            followed, idle.receipts, idle.subscribed = [*idle.receipts, *idle.subscribed], {}, ()
            self._index(idle, followed)
        return session

    def _index(self, session: _Session, entities: Iterable[str]) -> None:
        for entity in entities:
            sessions = self._by_entity.setdefault(entity, set())
            sessions.add(session)
            if entity not in session.receipts and entity not in session.subscribed:
                sessions.remove(session)
                if not sessions:
                    del self._by_entity[entity]


def _deliver(sessions: Collection[_Session], key: str, text: str, at: float | None = None) -> None:
    if sessions:
        from freshcall.conversation.notices import Notice

        notice = Notice(key, text[:_LONGEST_TEXT], at or time.time())
        for session in sessions:
            session.box.add(notice)


def _describe(change: Transition) -> str:
    entity, old, new = change
    if new is None:
        return f"{entity} no longer exists"
    before = old.attributes if old else new.attributes
    details = ", ".join(
        f"{name}: {value}" for name, value in new.attributes.items() if before.get(name) != value
    )
    return f"{entity} is now {new.state}" + (f" ({details})" if details else "")
