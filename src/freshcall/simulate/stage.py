"""The real engine, set up to replay: a store in memory, a clock that the log moves, and the log as origin."""

import math
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

from msgspec.structs import replace

from freshcall.core.dialect import Dialect
from freshcall.core.outcomes import MAY_STILL_ACT, Outcome
from freshcall.core.policy import Policy, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.result import Result, Status
from freshcall.core.tags import Template, normal
from freshcall.engine.call import Call
from freshcall.engine.engine import Engine
from freshcall.engine.steps import Flow
from freshcall.engine.tool import Tool
from freshcall.gateway.config import Config, located
from freshcall.gateway.driver import drive
from freshcall.gateway.toolbox import PYTHON, Toolbox
from freshcall.simulate.logs import RecordedCall
from freshcall.simulate.logs.calls import data_in, text_of
from freshcall.simulate.pausing import resumed, until_origin
from freshcall.testing import FakeClock, MemoryStore

MOST_RUNNING = 256
"""Calls left running at once. Each hold slows every step, so past this the first to end is ended early."""
MISS = object()


class RecordedFailure(Exception):
    def __init__(self, text: str, outcome: Outcome) -> None:
        super().__init__(text)
        self.outcome = outcome


class _Replayed(Dialect):
    def data(self, value: Any) -> Any:
        return data_in(value)

    def text(self, value: Any) -> str:
        return text_of(value)

    def outcome_of_error(self, error: BaseException) -> Outcome:
        return error.outcome if isinstance(error, RecordedFailure) else super().outcome_of_error(error)


class Stage:
    def __init__(self, config: Config) -> None:
        self._playing: RecordedCall
        """The call that the origin answers from."""
        self._config, self._toolbox, self._now = config, Toolbox(config), 0.0
        tables = [config.tools, *(upstream.tools for upstream in config.upstreams.values())]
        self._policies = [rule.policy for table in tables for rule in table.values()]
        self.has_reads = any(isinstance(policy, ReadPolicy) for policy in self._policies)
        self._endings: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = count()
        self.widened: set[str] = set()
        self.clock = FakeClock()
        self.clock.wall = self.clock.monotonic = partial(getattr, self, "_now")
        self.store = MemoryStore(self.clock, is_shared=False)
        tools, counters = self._toolbox.tools, self._toolbox.counters
        self.engine = Engine(config.name, self.store, self.clock, tools, counters, limits=config.limits)
        drive(self.engine.open(), self.clock)

    def move_to(self, now: float = math.inf) -> None:
        while self._endings and (self._endings[0][0] <= now or len(self._endings) >= MOST_RUNNING):
            ends_at, _, action = heappop(self._endings)
            self._now = min(ends_at, now)
            action()
        self._now = now

    def at(self, moment: float, action: Callable[[], object]) -> None:
        if moment > self._now:
            heappush(self._endings, (moment, next(self._numbers), action))
        else:
            action()

    def perform(self, call: Call[Any], recorded: RecordedCall) -> Any:
        """What the engine reused, or `MISS`. A write holds its tags for as long as it took."""
        if kept := self.engine.recall(call):
            return self.engine.cache.value(call, kept)
        flow = self.engine.perform(call)
        if recorded.ends_at and isinstance(call.tool.policy, Undeclared):
            rest = resumed(flow, drive(until_origin(flow), self.clock))
            self.at(recorded.ends_at, partial(self._finish, rest, call, recorded))
            return MISS
        return self._finish(flow, call, recorded)

    def _finish(self, flow: Flow[Result[Any]], call: Call[Any], recorded: RecordedCall) -> Any:
        self._playing = recorded
        try:
            result = drive(flow, self.clock)
        except RecordedFailure as failure:
            outcome = failure.outcome
        else:
            if result.status is Status.HIT:
                return result.value
            outcome = result.outcome
        if outcome in MAY_STILL_ACT and recorded.at is None and not call.key:
            self.store.lose_cache()  # on a clock that stands still, its hold would never end
        return MISS

    def add(self, name: str, is_hashed: bool) -> tuple[Tool[Any], Policy | None]:
        """The tool, and the policy that the config gives it."""
        upstream = upstream_of(self._config, name)
        gate = self._toolbox.upstream(upstream)
        gate.timeout, gate.max_concurrency, gate.max_per_tenant = None, MOST_RUNNING, None
        rule = self._config.rule_for(name, upstream)
        policy = _as_replayed(rule.policy) if rule else Undeclared()
        if rule and is_hashed:
            policy = self._for_hashed_callers(policy)
        with located(self._config.path):
            tool = self._toolbox.add_remote(
                name,
                self._answer,
                upstream=upstream,
                schema=None,
                version="",
                policy=policy,
                dialect=_Replayed(),
            )
        return tool, rule.policy if rule else None

    def _for_hashed_callers(self, policy: Policy) -> Policy:
        """A hashed user in `cart:{caller.user}` would never meet another tool's `cart:{user_id}`."""
        every = [tag for each in self._policies for tag in _tags_of(each)]
        in_clear = {_family(tag) for tag in every if not _names_caller(tag) and normal(tag.text)[-1] != "*"}
        wide = {tag for tag in _tags_of(policy) if _names_caller(tag) and _family(tag) in in_clear}
        if not wide:
            return policy
        self.widened.update(tag.text for tag in wide)
        tags = tuple(Template(_family(tag)) if tag in wide else tag for tag in _tags_of(policy))
        return replace(policy, **{"depends_on" if isinstance(policy, ReadPolicy) else "changes": tags})

    def _answer(self, arguments: dict[str, Any]) -> Any:
        if failure := self._playing.failure:
            raise RecordedFailure(text_of(self._playing.result), failure)
        return self._playing.result


def upstream_of(config: Config, tool: str) -> str:
    """A log does not say. It is the one with a rule for the tool, or else the first that it could be on."""
    possible = [name for name, upstream in config.upstreams.items() if tool.startswith(upstream.prefix)]
    possible.sort(key=lambda name: -len(config.upstreams[name].prefix))
    with_rule = (name for name in possible if config.rule_for(tool, name) is not config.rule_for(tool))
    return next(with_rule, possible[0] if possible else PYTHON)


def _tags_of(policy: Policy) -> tuple[Template, ...]:
    return (policy.depends_on if isinstance(policy, ReadPolicy) else getattr(policy, "changes", ())) or ()


def _names_caller(tag: Template) -> bool:
    return ("caller", "user") in tag.paths or ("caller", "tenant") in tag.paths


def _family(tag: Template) -> str:
    return normal(min(tag.fill({})).partition(":")[0])


def _as_replayed(policy: Policy) -> Policy:
    """Switched on, and without what would ask an origin, a person or a hook, or refuse a call that ran."""
    if isinstance(policy, ReadPolicy):
        return replace(
            policy,
            mode="off" if policy.mode == "off" else "on",
            rollout=1.0,
            verify=0.0,
            refresh_ahead=0.0,
            error_ttl=0.0,
            stale_if_error=0.0,
            permissions=frozenset(),
            timeout=None,
            sensitive=True,  # kept in the memory tier alone, which spares each miss its visit to the store
        )
    assert isinstance(policy, WritePolicy)
    return Undeclared(changes=policy.changes, classify=policy.classify, cost=policy.cost)
