"""The Home Assistant feed: it keeps the mirror, and says which tags each change stamps.

`NAME:<entity>` is stamped by any change. `NAME.watched:<entity>`, which receipts rest on, is stamped only
when the state changes, or an attribute that a control sets or rests on.
"""

import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from typing import TYPE_CHECKING, Any

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError, FreshcallError, OriginUnavailable
from freshcall.core.log import warn
from freshcall.feeds.home.audience import Audience
from freshcall.feeds.home.mirror import State, Transition
from freshcall.feeds.home.settings import Control, Entities, as_entities, parse_settings
from freshcall.feeds.protocol import GIVE_UP_AFTER, IN_SYNC, LONGEST_SILENCE, Changed, Event
from freshcall.feeds.runner import Runner
from freshcall.gateway.facade import Gateway

if TYPE_CHECKING:
    from freshcall.conversation.notices import Notice
    from freshcall.feeds.home.connection import Connection

MOST_ENTITIES = 200
"""In one answer, or one subscription."""


class HomeAssistant:
    def __init__(self, name: str = "home", **settings: Any) -> None:
        """`settings` are those of its table in the config file."""
        fields = parse_settings(settings)
        self.name = name
        self.scope = self.tags = (f"{name}:*", f"{name}.watched:*")
        self.controls: list[Control] = list(fields.get("controls", {}).values())
        self.permissions = frozenset(fields.get("permissions", ()))
        self._url, self._token = fields["url"], fields["token"]
        self._announced = Entities(fields.get("notify", ()))
        self._watched = Entities(
            [e for each in self.controls for e in (*each.targets.patterns, *each.rests_on)]
        )
        sensors = [control.feedback for control in self.controls if control.feedback]
        self.visible = Entities(
            [*fields.get("entities", ()), *self._announced.patterns, *self._watched.patterns, *sensors]
        )
        self.audience = Audience(self._announced)
        self._states: dict[str, State] | None = None
        """The latest mirror's, even while there is no connection."""
        self._connection: Connection | None = None
        self._runner: Runner | None = None
        self._visit: Future[None] | None = None
        self._lock = threading.Lock()

    def add_tools(self, gateway: Gateway) -> list[str]:
        from freshcall.feeds.home.tools import add_tools

        return add_tools(self, gateway)

    def run_by(self, runner: Runner | None) -> None:
        self._runner, self._visit = runner, None
        self.audience.is_kept = runner is not None

    def follow(self) -> Generator[Event, None, None]:
        from freshcall.feeds.home.connection import connected  # websockets is slow to import

        with connected(self._url, self._token, self.visible) as connection:
            try:
                for event in connection.follow():
                    if isinstance(event, Transition):
                        yield self._changed(event)
                        continue
                    if event is IN_SYNC and self._connection is not connection:
                        self._adopt(connection)
                    yield event
            finally:
                if self._connection is connection:
                    self._connection = None
                    self.audience.tell_all(
                        self.name, "The connection to the home is lost. Its state is not known."
                    )

    def current(self) -> "Connection":
        """A connection whose mirror, and the stamps, are known to include all that happened before now.

        Without this round trip, a mirror that lags another process's stamps could vouch for an old state.
        """
        try:
            if self._runner is None:
                self._visiting().result(2 * GIVE_UP_AFTER)
            if connection := self._connection:
                connection.ask({"type": "ping"}, LONGEST_SILENCE)
                if runner := self._runner:
                    runner.flush()
                return connection
        except ConfigError as error:
            raise ConfigError(f"feeds.{self.name}: {error}") from None
        except (FreshcallError, TimeoutError):
            pass
        raise OriginUnavailable(
            "Home Assistant cannot be reached, so its state is not known and nothing was sent. Tell the user."
        )

    def attributes_that_matter(self, entity: str) -> set[str]:
        return {name for control in self.controls for name in control.attributes_of(entity)}

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The visible entities that exist, and those named outright even if they do not."""
        wanted = Entities(as_entities(list(patterns)))
        found = [] if wanted.is_exact else [each for each in (self._states or {}).copy() if each in wanted]
        return sorted(wanted.exact.union(found))

    def subscribe(self, caller: Caller, entities: Iterable[str]) -> list[str]:
        """Have the caller's session told of each change to these, in place of any earlier subscription."""
        chosen = [entity for entity in self.matching(entities) if entity in self.visible][:MOST_ENTITIES]
        self.audience.subscribe(caller, chosen)
        return chosen

    def take_notices(self, caller: Caller) -> "list[Notice]":
        notices = self.audience.take(caller)
        return notices if self.permissions.issubset(caller.permissions) else []

    def resync(self, caller: Caller) -> "list[Notice]":
        states = (self._states or {}).copy() if self._connection else {}
        self.audience.restate(caller, self.name, states)
        return self.take_notices(caller)

    def _changed(self, change: Transition) -> Changed:
        entity, _, new = change
        matters = entity in self._watched and self._differs(change)
        self.audience.tell(change, matters)
        tags = [f"{self.name}:{entity}", *[f"{self.name}.watched:{entity}"] * matters]
        return Changed(tags, at=new.updated_at if new else None)

    def _differs(self, change: Transition) -> bool:
        entity, old, new = change
        if not (old and new) or (old.state, old.changed_at) != (new.state, new.changed_at):
            return True
        names = self.attributes_that_matter(entity)
        return any(old.attributes.get(name) != new.attributes.get(name) for name in names)

    def _adopt(self, connection: "Connection") -> None:
        """The snapshot replaces all that was known, so what vanished meanwhile is gone."""
        before, states = self._states, connection.mirror.states
        self._states, self._connection = states, connection
        if before is None:
            if missing := self.visible.exact.difference(states):
                warn("Home Assistant has no %s for the feed %s.", ", ".join(sorted(missing)[:10]), self.name)
            return
        for entity in before.keys() | states.keys():
            if before.get(entity) != states.get(entity):
                self._changed(Transition(entity, before.get(entity), states.get(entity)))
        self.audience.tell_all(self.name, "The connection to the home is back. Earlier receipts are void.")

    def _visiting(self) -> Future[None]:
        """In a process that does not run the feed, the tools have a connection that stamps nothing."""
        with self._lock:
            if (visit := self._visit) is None:
                visit = self._visit = Future()
                threading.Thread(target=self._stay, args=[visit], name="freshcall-home", daemon=True).start()
            return visit

    def _stay(self, visit: Future[None]) -> None:
        try:
            with closing(self.follow()) as events:
                for event in events:
                    if event is IN_SYNC and not visit.done():
                        visit.set_result(None)
                    if self._visit is not visit:
                        return
        except Exception as error:
            self._visit = None
            if not visit.done():
                visit.set_exception(error)
