"""One tool call of a framework, taken through the gateway. Every adapter is this, plus translation."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any, NamedTuple

from msgspec.structs import replace

from freshcall.core.caller import ACTING, Caller
from freshcall.core.errors import FreshcallError, NoCaller, Refused, ReplayedFailure, TimedOut, Unfaithful
from freshcall.core.packing import pack
from freshcall.core.parameters import Arguments
from freshcall.core.policy import Probe
from freshcall.core.result import Acknowledgement, Result
from freshcall.engine.call import NOBODY, Call
from freshcall.engine.execution import OUTCOME_UNKNOWN
from freshcall.engine.frame import FRAME
from freshcall.engine.tool import WriteTool
from freshcall.gateway import shown
from freshcall.gateway.decorated import options_from
from freshcall.gateway.facade import Gateway
from freshcall.integrations.operation_ids import OperationIds, only_once
from freshcall.integrations.roster import RUNNERS, FrameworkDialect, Member, Policies, Roster, Runner

CallerFrom = Callable[[Any], Caller | None]


class Binding(NamedTuple):
    """A tool, and the way to run it in this run of the framework."""

    member: Member
    run: Runner


class Invocation(NamedTuple):
    tool: Binding
    said: Mapping[str, Any]
    caller: Caller | None
    place: Callable[[], object] | None = None
    """Where in the conversation the model asked: the same on a retry or a resume, and at no other time."""
    operation_id: str | None = None
    peers: Mapping[str, Binding] = {}
    """Those of `peers_of(member)` that the agent has."""
    unshared: str | None = None
    """Why a read's result is for this call alone."""


class Adapter:
    def __init__(
        self,
        gateway: Gateway,
        caller: CallerFrom | None,
        policies: Policies | None,
        upstream: str | None,
        dialect: FrameworkDialect,
    ) -> None:
        if not callable(caller) and caller is not None:
            raise TypeError(
                "caller is a function from the run's context to a Caller: lambda run: Caller(...)"
            )
        self.gateway, self._caller_from = gateway, caller
        self.roster = Roster(gateway, policies, upstream, dialect)
        self._ids: OperationIds = gateway.toolbox.attached.setdefault(OperationIds, OperationIds())

    def caller(self, context: Any) -> Caller | None:
        """A function that finds nobody does not fall back on the gateway's default caller."""
        if self._caller_from is None:
            return ACTING.get() or self.gateway.engine.default_caller
        caller = self._caller_from(context)
        if caller is not None and not isinstance(caller, Caller):
            raise TypeError(f"the caller function must return a Caller, not a {type(caller).__name__}")
        return caller or NOBODY

    def is_visible(self, member: Member, context: Any) -> bool:
        needed = member.tool.permissions
        return not needed or needed.issubset((self.caller(context) or NOBODY).permissions)

    def perform(self, invocation: Invocation) -> Result[Any]:
        call, gateway = self._begin(invocation), self.gateway
        if hit := gateway.hit_at_once(call):
            return hit
        with self._running(invocation, call):
            return gateway.run(gateway.engine.perform(call))

    async def aperform(self, invocation: Invocation) -> Result[Any]:
        call, gateway = self._begin(invocation), self.gateway
        if hit := gateway.hit_at_once(call):
            return hit
        with self._running(invocation, call):
            return await gateway.arun(gateway.engine.perform(call))

    def _begin(self, invocation: Invocation) -> Call[Any]:
        member = invocation.tool.member
        arguments, fresh, receipt = shown.from_model(member.tool, invocation.said)
        options = options_from(receipt, invocation.operation_id, fresh)
        call = self.gateway.engine.begin(member.tool, arguments, invocation.caller, options)
        if call.key and (reason := invocation.unshared or self._obstacle(member, call.caller)):
            call.key, call.unkeyable = None, f"not keyable: {reason}"
        return call

    @contextmanager
    def _running(self, invocation: Invocation, call: Call[Any]) -> Iterator[None]:
        tool, bindings = call.tool, {**invocation.peers, call.tool.name: invocation.tool}
        token = RUNNERS.set({name: self._runner(each, call.caller) for name, each in bindings.items()})
        try:
            if not (isinstance(tool, WriteTool) and tool.is_declared):
                yield
                return
            peers = {name: each.member.tool for name, each in bindings.items()}
            call.options = replace(call.options, peers=self.gateway.toolbox.tools | peers)
            with self._ids.naming(call, invocation.place), only_once(call):
                yield
        finally:
            RUNNERS.reset(token)

    def _runner(self, binding: Binding, caller: Caller) -> Runner:
        member = binding.member

        def run(arguments: Arguments) -> Any:
            def checked(value: Any = None) -> Any:
                # A read that is made for a write does not pass `_begin`, and a run may import a helper.
                if frame:
                    frame.obstacle = frame.obstacle or self._obstacle(member, caller)
                return value

            if frame := FRAME.get():
                frame.stands_for = member.decorated
            checked()
            return then(binding.run(arguments), checked, member.tool.is_async)

        return run

    def _obstacle(self, member: Member, caller: Caller) -> str | None:
        if reason := member.obstacle(caller):
            self.roster.warn_once(f"{member.tool.name} is not reused: {reason}.")
        return reason


def then(outcome: Any, step: Callable[[Any], Any], is_async: bool) -> Any:
    async def later() -> Any:
        return step(await outcome)

    return later() if is_async else step(outcome)


def split(member: Member, said: Mapping[str, Any]) -> tuple[Arguments, Arguments]:
    """What the framework may validate for the tool, and what is meant for the gateway."""
    tool, names = member.tool, member.reserved
    if not tool.hidden and said.keys().isdisjoint(names):
        return dict(said), {}
    own = {name: value for name, value in said.items() if name not in names}
    if placeholder := getattr(tool.policy, "pass_id_as", None):
        own[placeholder] = ""
    return own, {name: said[name] for name in names if name in said}


def as_said(member: Member, own: Arguments, validated: Arguments) -> Arguments:
    """The call's arguments for the gateway. The model's names count too, since validation renames some.

    The ledger would refuse a value such as a `SecretStr`, so a write goes by the JSON that it was made from.
    """
    said = own | validated
    for name in (*member.described.handles, *member.tool.hidden):
        said.pop(name, None)
    for name, value in said.items() if isinstance(member.tool, WriteTool) else ():
        try:
            pack(value)
        except Unfaithful:
            said[name] = own.get(name)
    return said


def known_to(member: Member, arguments: Arguments) -> Arguments:
    """Those that its schema names, for the framework to validate."""
    takes = member.tool.parameters
    return {name: value for name, value in arguments.items() if takes.open or name in takes.names}


def peers_of(member: Member) -> list[str]:
    """The reads that the gateway may make on behalf of this write."""
    if not isinstance(member.tool, WriteTool):
        return []
    policy = member.tool.policy
    probes = [check for check in (policy.confirm, policy.reconcile) if isinstance(check, Probe)]
    return [*policy.receipt_from, *(probe.read for probe in probes)]


def text_for_model(error: BaseException) -> str | None:
    """For a refusal. A tool's own exception is the framework's to handle, and `NoCaller` the program's."""
    is_ours = isinstance(error, Refused | ReplayedFailure | TimedOut) and not isinstance(error, NoCaller)
    return shown.error_text(error) if is_ours else None


def doubt_about(error: BaseException) -> str | None:
    """What must be added wherever the framework words this error for the model."""
    notes = () if isinstance(error, FreshcallError) else getattr(error, "__notes__", ())
    return next((note for note in notes if OUTCOME_UNKNOWN in note), None)


def is_raised_before_the_tool(error: BaseException, package: str) -> bool:
    """Whether it has passed through no code but the framework's and ours, so that nothing was done."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return all(module.partition(".")[0] in (package, "freshcall") for module in modules)


def notes_on(result: Result[Any], is_final: bool = False) -> str | None:
    """`is_final`: the result goes to the user as the agent's answer, and not back to the model."""
    return None if is_final and not result.receipt else shown.notes(result)


def acknowledged(result: Result[Any]) -> Any:
    """The value, or the words that stand for one that is not on record."""
    value = result.value
    return shown.acknowledgement_text(value) if isinstance(value, Acknowledgement) else value
