"""One call on its way through the engine, and who may make it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from freshcall.core.caller import Caller
from freshcall.core.errors import NoCaller, NotAllowed
from freshcall.core.parameters import Arguments
from freshcall.core.policy import Hook
from freshcall.engine.frame import Frame
from freshcall.engine.steps import Flow, Run
from freshcall.engine.tool import ReadTool, Tool, is_async

T = TypeVar("T", bound=Tool[Any], covariant=True)

Key = tuple[ReadTool, bytes, bytes, str]
"""A cache key within the process: the tool, the caller's scope, the arguments and the variant."""
Authorize = Callable[[Caller, str, Arguments], Any]

NOBODY = Caller()


class Options(Struct, frozen=True, kw_only=True):
    fresh: bool = False
    receipts: tuple[str, ...] = ()
    operation_id: str | None = None
    approver: Hook | None = None
    variant: str = ""
    """Anything else that decides a read's result."""
    mint: bool = True
    """Whether a read that gives receipts gives one now."""
    is_recheck: bool = False
    """Whether it runs behind a hit, with no caller waiting."""
    peers: Mapping[str, Tool[Any]] | None = None
    """The tools that a write's policy names, if they are not the gateway's own."""


NO_OPTIONS = Options()


class Call(Struct, Generic[T]):
    tool: T
    caller: Caller
    arguments: Arguments
    options: Options
    parent: Frame | None
    monotonic: float
    """When the call began, on both clocks. The lease and the TTL are judged by that moment."""
    wall: float
    key: Key | None = None
    unkeyable: str | None = None
    authorized: bool = False
    as_written: Callable[[], Any] | None = None
    """The function with its arguments as its caller passed them, which a decorator beneath may rely on."""

    def roots(self, result: Any = None) -> dict[str, Any]:
        """What templates and bindings can name."""
        return {**self.tool.parameters.implied, **self.arguments, "caller": self.caller, "result": result}


def stand_in(tool: Tool[Any], caller: Caller | None, parent: Frame | None, has_default: bool) -> Caller:
    """For a caller who is missing or incomplete, which only a public read accepts."""
    if tool.is_public:
        return caller or NOBODY
    if parent:
        parent.spoil(f"it called {tool.name}, which needs a caller")
    otherwise = (
        "This gateway serves several users, so its default caller holds only on the thread that made it."
        if has_default and not caller
        else 'or, in a program with one user: Gateway(..., caller=Caller(tenant="local", user="me"))'
    )
    raise NoCaller(
        f"{tool.name} was called {'with an empty tenant or user' if caller else 'without a caller'}, "
        "so it did not run. Say who the call is for:\n\n"
        '    with freshcall.acting_as(freshcall.Caller(tenant="acme", user="ann")):\n\n'
        f"{otherwise}\n"
        "A new thread has no caller: start its work with contextvars.copy_context().run or asyncio.to_thread."
    )


def authorize(call: Call[Any], hook: Authorize | None) -> Flow[None]:
    if not call.authorized:
        check_permissions(call)
        accept_verdict(call, not hook or (yield from run_hook(hook, call.caller, *hook_arguments(call))))


def check_permissions(call: Call[Any]) -> None:
    if missing := call.tool.permissions.difference(call.caller.permissions):
        call.tool.tally(call.caller).counts["denied"] += 1
        raise NotAllowed(
            f"{call.tool.name} needs a permission that this user lacks ({', '.join(sorted(missing))}). "
            "Do not try again."
        )


def hook_arguments(call: Call[Any]) -> tuple[Caller, str, Arguments]:
    return call.caller, call.tool.name, call.arguments


def accept_verdict(call: Call[Any], verdict: object) -> None:
    if not verdict:
        call.tool.tally(call.caller).counts["denied"] += 1
        raise NotAllowed(f"This user may not call {call.tool.name} with these arguments. Do not try again.")
    call.authorized = True


def run_hook(
    hook: Callable[..., Any], caller: Caller, *arguments: Any, timeout: float | None = None
) -> Flow[Any]:
    return (yield Run(partial(hook, *arguments), is_async(hook), caller, timeout))
