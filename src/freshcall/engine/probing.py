"""Asking the origin about a write's effect: `reconcile` and `confirm`."""

from typing import Any

from freshcall.core.errors import ConfigError
from freshcall.core.log import warn
from freshcall.core.outcomes import RESULTS, Outcome, outcome_of_value
from freshcall.core.plain import parsed
from freshcall.core.policy import Attempt, Hook, Probe
from freshcall.core.policy_checks import bound_values
from freshcall.core.result import Confirmation
from freshcall.engine.call import Options, run_hook
from freshcall.engine.desk import Desk
from freshcall.engine.grounds import Write, related
from freshcall.engine.steps import Flow, Sleep
from freshcall.engine.tool import is_async

_HOOK_TIMEOUT = 30.0


def what_happened(desk: Desk, call: Write, attempt: Attempt) -> Flow[Any]:
    """None if unknown, False if it never will take effect, and otherwise True or its result."""
    check = call.tool.policy.reconcile
    verdict = check and (yield from _ask(desk, call, "reconcile", check, attempt))
    if verdict is None or isinstance(verdict, bool) or isinstance(check, Probe):
        return None if verdict is None else bool(verdict)
    # A search that found nothing, or that failed, is no sign that the write took effect.
    return verdict if verdict != 0 and outcome_of_value(parsed(verdict)) is Outcome.SUCCESS else None


def confirmation(desk: Desk, call: Write, attempt: Attempt) -> Flow[Confirmation]:
    """Wait for the effect to show. Returns as much as is known by the deadline."""
    check, clock, pause = call.tool.policy.confirm, desk.link.clock, 0.01
    deadline = clock.monotonic() + call.tool.policy.confirm_timeout
    while check:
        verdict = yield from _ask(desk, call, "confirm", check, attempt)
        if isinstance(verdict, str) and verdict in tuple(Confirmation):
            return Confirmation(verdict)
        if verdict is True:
            return Confirmation.REPORTED
        if (left := deadline - clock.monotonic()) <= 0:
            break
        yield Sleep(min(pause := min(pause * 2, 0.5), left))
    return Confirmation.ACCEPTED


def _ask(desk: Desk, call: Write, field: str, check: Hook | Probe, attempt: Attempt) -> Flow[Any]:
    try:
        if not isinstance(check, Probe):
            return (
                yield from run_hook(
                    check, call.caller, attempt, timeout=_HOOK_TIMEOUT if is_async(check) else None
                )
            )
        read, binding = related(
            call.tool, field, check.read, check.arguments, call.options.peers or desk.tools
        )
        arguments = bound_values(
            binding, call.roots(call.tool.dialect.data(attempt.result) if attempt.result else None)
        )
        result = yield from desk.perform(call, read, arguments, Options(fresh=True, mint=False))
    except Exception as error:  # the write has been sent, so a failing check must not hide its outcome
        cause = error if isinstance(error, ConfigError) else type(error).__name__
        warn("%s failed for %s: %s", field, call.tool.name, cause)
        return None
    if result.outcome not in RESULTS:
        return None
    values = {read.name: read.dialect.data(result.value)}
    if check.when.holds(values, call.arguments):
        return check.level
    return False if check.unless and check.unless.holds(values, call.arguments) else None
