"""The engine: the parts put together, and the way in for a call."""

from collections.abc import Callable
from threading import Lock, get_ident
from typing import Any

from msgspec.structs import replace

from freshcall.core.caller import ACTING, Caller, acting_as
from freshcall.core.clock import Clock
from freshcall.core.errors import StoreDown, Unfaithful, WrongStore
from freshcall.core.limits import Limits
from freshcall.core.parameters import Arguments
from freshcall.core.policy import Mode
from freshcall.core.result import Result
from freshcall.engine import writing
from freshcall.engine.cache import Cache, Read
from freshcall.engine.call import (
    NO_OPTIONS,
    Authorize,
    Call,
    Options,
    accept_verdict,
    authorize,
    check_permissions,
    hook_arguments,
    stand_in,
)
from freshcall.engine.counters import Counters
from freshcall.engine.debts import Debts
from freshcall.engine.default_caller import DefaultCaller
from freshcall.engine.desk import Desk
from freshcall.engine.flights import Flights
from freshcall.engine.frame import FRAME
from freshcall.engine.holds import RENEW_EVERY, Holds
from freshcall.engine.link import Link
from freshcall.engine.observation import Kept
from freshcall.engine.oversight import Oversight
from freshcall.engine.ports import Store
from freshcall.engine.reading import Reader
from freshcall.engine.records import Records
from freshcall.engine.steps import Ask, Flow
from freshcall.engine.tool import ReadTool, Tool, is_async

Observer = Callable[[Call[Any], Flow[Result[Any]]], Flow[Result[Any]]]
"""Wraps the flow of every call, hits included: `result = yield from flow`."""

RETENTION = 30 * 86400.0
_MAY_NAME_A_USER = (
    "not keyable: it uses a context variable, which may name a user whom the default caller does not; "
    "call it within acting_as(...), or set vary=[] if the variable does not decide the result"
)
_SWEEP_EVERY = 60.0
_MOST_RENEWED = 256  # claims, oldest first; a long queue of reads must not delay the pulses of writes


class Engine:
    def __init__(
        self,
        application: str,
        store: Store,
        clock: Clock,
        tools: dict[str, Tool[Any]],
        counters: Counters,
        *,
        limits: Limits,
        caller: Caller | None = None,
        authorize: Authorize | None = None,
        secret: str | None = None,
        mode: Mode = "on",
        retention: float = RETENTION,
    ) -> None:
        self.link = link = Link(application, store, clock, secret)
        # A quarter is left for the stamps, the hash caches and the allocator's slack.
        self.cache = Cache(link, tools, limits.memory * 3 // 4)
        self.records = Records(link, retention)
        self.reader = Reader(self.cache, self.records, limits, mode, authorize is not None)
        self.desk = Desk(link, self.cache, self.records, Debts(link), Holds(link), tools, self._on_behalf)
        self.oversight = Oversight(self.desk, self.begin)
        self.counters = counters
        self.observers: list[Observer] = []
        self._default = DefaultCaller(caller) if caller else None
        self._clock = clock
        self._authorize = authorize
        self._may_recall = mode == "on" and not (authorize and is_async(authorize))
        self._renewed_at = self._swept_at = clock.monotonic()

    @property
    def default_caller(self) -> Caller | None:
        return self._default.unless(None) if self._default else None

    def begin(
        self, tool: Any, arguments: Arguments, caller: Caller | None = None, options: Options = NO_OPTIONS
    ) -> Call[Any]:
        """Fix who is calling, when, and for a read under which key."""
        parent, clock = FRAME.get(), self._clock
        if parent and not parent.is_open:
            parent = None
        caller = caller or ACTING.get()
        if self._default:
            caller = self._default.unless(caller)
        if caller is None or not (caller.tenant and caller.user):
            caller = stand_in(tool, caller, parent, bool(self._default))
        call = Call(tool, caller, arguments, options, parent, clock.monotonic(), clock.wall())
        if type(tool) is ReadTool:
            if tool.policy.bucket:
                call.arguments = arguments = tool.rounded(arguments)
            try:
                scope = caller.scopes.get(tool.sharing) or caller.scope(tool.sharing)
                call.key = (tool, scope, tool.key_of(arguments), options.variant)
            except Unfaithful as error:
                call.unkeyable = f"not keyable: {error}"
        return call

    def recall(self, call: Read) -> Kept | None:
        """A hit that needs no step, and so no driver. Where this gives None, `perform` decides."""
        tool = call.tool
        if not (call.key and tool.is_plain and tool.mode == "on" and self._may_recall):
            return None
        if call.parent or call.options.fresh or self.observers or (tool.receipt_ttls and call.options.mint):
            return None
        if tool.permissions:
            check_permissions(call)
        if self._authorize:
            with acting_as(call.caller):
                verdict = self._authorize(*hook_arguments(call))
            if hasattr(verdict, "__await__"):  # from a lambda, say; a driver has to await it
                getattr(verdict, "close", bool)()
                self._may_recall = False
                return None
            accept_verdict(call, verdict)
        return self.cache.recall(call)

    def perform(self, call: Call[Any]) -> Flow[Result[Any]]:
        flow = (
            self._read(call)
            if type(call.tool) is ReadTool
            else writing.write(self.desk, call, self._authorize)
        )
        return self._observed(call, flow)

    def cached(self, call: Call[Any]) -> Flow[Result[Any] | None]:
        if type(call.tool) is not ReadTool:
            return None
        yield from authorize(call, self._authorize)
        hit = yield from self.reader.cached(call)
        return hit and (yield from self._observed(call, _ended(hit)))

    def _observed(self, call: Call[Any], flow: Flow[Result[Any]]) -> Flow[Result[Any]]:
        for observer in self.observers:
            flow = observer(call, flow)
        return flow

    def _read(self, call: Read) -> Flow[Result[Any]]:
        if self._default and call.caller is self._default.caller and call.tool.reads_context:
            call.unkeyable = _MAY_NAME_A_USER
        try:
            yield from authorize(call, self._authorize)
            return (yield from self.reader.read(call))
        except BaseException:
            if call.parent:  # it may catch this, and answer in a way that holds for this caller alone
                call.parent.spoil(f"it called {call.tool.name}, which failed")
            raise

    def _on_behalf(
        self, write: Call[Any], tool: Tool[Any], arguments: Arguments, options: Options
    ) -> Flow[Result[Any]]:
        handles = {name: write.arguments[name] for name in tool.policy.inject if name in write.arguments}
        options = replace(options, variant=write.options.variant)
        call = self.begin(tool, tool.parameters.complete(handles | arguments), write.caller, options)
        call.parent = write.parent
        return self.perform(call)

    def open(self, replace_secret: bool = False) -> Flow[None]:
        """Fail now if the store can never work. One that is merely down is tried again in the background."""
        try:
            yield from self.link.agree_on_secret(replace_secret)
            if replace_secret:
                yield from self.link.ask(self.link.store.drop, "")
        except StoreDown as error:
            if replace_secret or isinstance(error, WrongStore):
                raise

    def upkeep(self, final: bool = False) -> Flow[None]:
        """The background's work. A driver runs it a few times a second, and at exit."""
        link, now = self.link, self._clock.monotonic()
        if link.down:
            yield from self.desk.debts.recover()
        if not final and now - self._renewed_at < RENEW_EVERY:
            return
        self._renewed_at = now
        try:
            yield from self.desk.holds.renew()
            if link.down:
                return
            for flight in self.reader.flights.all()[:_MOST_RENEWED]:
                if claimed := flight.claimed:
                    yield from link.look(*claimed)
            yield from self.counters.flush(link)
            if now - self._swept_at >= _SWEEP_EVERY:
                self._swept_at = now
                yield Ask(link.store.sweep)
        except StoreDown:
            return

    def forget_parent(self) -> None:
        """In a forked child, whose parent's threads do not exist and may have held locks."""
        link = self.link
        link.forget_parent()
        self.cache.tier.lock = Lock()
        if self._default:
            self._default.thread = get_ident()
        self.cache.tier.clear()
        self.reader.flights, self.reader.rechecking = Flights(), set()
        self.desk.holds, self.desk.debts = Holds(link), self.desk.debts.copy()
        self.counters.forget_unflushed()
        for tool in self.desk.tools.values():
            tool.upstream.reset()


def _ended(result: Result[Any]) -> Flow[Result[Any]]:
    yield from ()
    return result
