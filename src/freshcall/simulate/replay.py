"""Runs a log through the engine, and checks each hit against what the origin said at the time."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from freshcall.core.caller import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.outcomes import MAY_STILL_ACT, OUTAGES
from freshcall.core.policy import Policy, ReadPolicy, Undeclared
from freshcall.engine.call import Call, Options
from freshcall.engine.tool import ReadTool, Tool
from freshcall.gateway.config import Config
from freshcall.simulate.blame import Witness
from freshcall.simulate.logs import Log, RecordedCall
from freshcall.simulate.logs.calls import digest
from freshcall.simulate.names import sounds_like_read
from freshcall.simulate.references import ReferenceCaches
from freshcall.simulate.report import Kind, References, Report, ToolTally
from freshcall.simulate.stage import MISS, Stage

MOST_TOOLS = 10_000

_NO_RECEIPT = Options(mint=False)
_SAY_NOTHING = OUTAGES | MAY_STILL_ACT
"""Of the data. Shadow mode does not hold these against a hit either."""


class _Part:
    """A tool, and how it has fared."""

    def __init__(self, tool: Tool[Any], policy: Policy | None) -> None:
        kind: Kind = "read" if isinstance(policy, ReadPolicy) else "write"
        if policy is None or isinstance(policy, Undeclared):
            kind = "undeclared"
        self.tool, self.tally = tool, ToolTally(kind=kind)
        self.reads = kind == "read" or (kind == "undeclared" and sounds_like_read(tool.name))
        """To the references, which have to say what there is to gain before any policy exists."""
        self.is_on_trial = isinstance(policy, ReadPolicy) and (policy.mode == "shadow" or policy.rollout < 1)
        self.reaches_cache = kind == "read" or tool.policy.changes != ()
        self.flushes = self.reaches_cache and not self.reads

    def count_savings(self, hit: RecordedCall) -> None:
        self.tally.dollars_saved += self.tool.policy.cost
        if hit.seconds:
            self.tally.seconds_saved = (self.tally.seconds_saved or 0.0) + hit.seconds


class Replay:
    def __init__(self, config: Config, per_conversation: bool) -> None:
        self._stage, self._references, self._witness = Stage(config), ReferenceCaches(), Witness()
        self._parts: dict[str, _Part] = {}
        self._fetched_at: dict[int, float] = {}
        self._untimed = 0
        self._caller = lru_cache(maxsize=10_000)(partial(_caller, per_conversation))

    def play(self, recorded: RecordedCall) -> None:
        stage = self._stage
        part = self._parts.get(recorded.tool) or self._add(recorded.tool, recorded.is_hashed)
        tool, tally = part.tool, part.tally
        if recorded.at is None:
            self._untimed += 1
        else:
            stage.move_to(recorded.at)
        caller = self._caller(recorded.tenant, recorded.user, recorded.scope)
        call = stage.engine.begin(tool, recorded.arguments, caller, _NO_RECEIPT)
        value = recorded.result
        if isinstance(tool, ReadTool) and tool.redaction and not recorded.failure:
            value = tool.dialect.cut(value, tool.redaction)
        key, result, user = _key_of(call, recorded), digest(value), (recorded.tenant, recorded.user)
        tally.calls += 1
        is_outage = recorded.failure in _SAY_NOTHING
        if not is_outage:
            self._references.score(tally.references, user, key, result, part.reads)
        if part.flushes:
            self._references.flush(user)
        if recorded.seconds is not None and tally.seconds_saved is None:
            tally.seconds_saved = 0.0
        reused = stage.perform(call, recorded) if part.reaches_cache and stage.has_reads else MISS
        if reused is MISS:
            self._witness.saw(recorded, key if call.key else None)
            if call.key and (ends_at := recorded.ends_at):
                self._fetched_at[key] = ends_at
            return
        tally.hits += 1
        is_evidence = recorded.from_origin and not is_outage
        if is_evidence and not (type(value) is str and reused == value) and digest(reused) != result:
            self._suspect(call, recorded, key, reused, value)
        else:
            part.count_savings(recorded)
            self._witness.saw(recorded, key)

    def _suspect(self, call: Call[Any], recorded: RecordedCall, key: int, reused: Any, value: Any) -> None:
        """As in shadow mode, a hit may differ if a known write raced it or the fetch that it reused."""
        part, cache = self._parts[recorded.tool], self._stage.engine.cache
        kept = call.key and cache.tier.get(call.key)

        def judge() -> None:
            if kept and cache.is_outdated(call, kept):
                part.count_savings(recorded)
            else:
                part.tally.wrong_hits += 1
                self._witness.wrong_hit(recorded, key, reused, value)

        self._stage.at(max(recorded.ends_at or 0.0, self._fetched_at.get(key, 0.0)), judge)

    def _add(self, name: str, is_hashed: bool) -> _Part:
        if len(self._parts) == MOST_TOOLS:
            raise ConfigError(f"the log names over {MOST_TOOLS:,} tools, which no agent has")
        self._parts[name] = part = _Part(*self._stage.add(name, is_hashed))
        return part

    def report(self, log: Log) -> Report:
        self._stage.move_to()
        tools = {name: part.tally for name, part in sorted(self._parts.items())}
        calls = sum(tally.calls for tally in tools.values())
        report = Report(
            calls=calls,
            has_times=self._untimed < calls,
            tools=tools,
            examples=self._witness.examples,
            notes=[*self._notes(calls), *log.notes],
            bad_lines=log.bad_lines,
        )
        for tally in tools.values():
            tally.oracle_hits = tally.references.oracle.hits
            _add_up(report, tally)
        return report

    def _notes(self, calls: int) -> Iterable[str]:
        if self._untimed == calls:
            yield "The log has no times, so it was replayed without expiry."
        elif self._untimed:
            yield f"Calls without a time were replayed first, without expiry: {self._untimed:,}."
        if any(part.is_on_trial for part in self._parts.values()):
            yield "Reads in shadow mode or partly rolled out were scored as if they were on."
        if widened := ", ".join(sorted(self._stage.widened)):
            yield f"The recording's users are hashed, so these tags stood for their whole family: {widened}."
        if evicted := sum(part.tool.counts["evict"] for part in self._parts.values()):
            yield f"Results that did not fit in limits.memory, and that a store might keep: {evicted:,}."
        undeclared = sorted(name for name, part in self._parts.items() if part.tally.kind == "undeclared")
        if len(undeclared) == len(self._parts):
            yield "No tool has a policy, so nothing was reused. `--suggest freshcall.toml` writes one."
        elif undeclared:
            yield f"Without a policy, these outdate every read: {', '.join(undeclared)}."
        if any(part.reads and part.tally.kind == "undeclared" for part in self._parts.values()):
            yield "For tools without a policy, the references take those that sound like reads as reads."


def replay_log(log: Log, config: Config, calls: Iterable[RecordedCall] | None = None) -> Report:
    """`calls` are the log's, if it has been read already."""
    replay = Replay(config, log.per_conversation)
    for call in log if calls is None else calls:
        replay.play(call)
    return replay.report(log)


def _caller(per_conversation: bool, tenant: str, user: str, scope: str | None) -> Caller:
    """Where each conversation is a tenant with data of its own, not even public results carry over."""
    return Caller(tenant, user, permission_version=scope, data_version=tenant if per_conversation else None)


def _key_of(call: Call[Any], recorded: RecordedCall) -> int:
    """A read's is the engine's own, so that the references share and ignore what the policy does."""
    return hash(call.key or (recorded.tool, recorded.tenant, recorded.user, digest(recorded.arguments)))


def _add_up(total: Report, tally: ToolTally) -> None:
    total.hits += tally.hits
    total.wrong_hits += tally.wrong_hits
    total.oracle_hits += tally.oracle_hits
    total.dollars_saved += tally.dollars_saved
    if tally.seconds_saved is not None:
        total.seconds_saved = (total.seconds_saved or 0.0) + tally.seconds_saved
    for name in References.__struct_fields__:
        whole, part = getattr(total.references, name), getattr(tally.references, name)
        whole.hits += part.hits
        whole.wrong_hits += part.wrong_hits
