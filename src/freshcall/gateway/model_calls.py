"""A model's tool call, from its JSON to the text that it is shown."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from freshcall.core.caller import Caller
from freshcall.core.outcomes import RESULTS
from freshcall.core.parameters import Signature
from freshcall.core.policy import Hook
from freshcall.core.result import Result
from freshcall.engine.call import Call, check_permissions
from freshcall.engine.steps import Flow
from freshcall.gateway import shown
from freshcall.gateway.decorated import options_from
from freshcall.gateway.facade import Gateway


class Reply(Struct, frozen=True):
    text: str
    is_error: bool
    result: Result[Any] | None = None
    error: Exception | None = None


def begin_said(
    gateway: Gateway,
    name: str,
    said: Mapping[str, Any],
    caller: Caller | None = None,
    *,
    operation_id: str | None = None,
    approver: Hook | None = None,
    variant: str = "",
    handles: Mapping[str, Any] | None = None,
) -> Call[Any]:
    """`said` is untrusted JSON. `handles` are the application's values for `inject` arguments."""
    tool = gateway.toolbox[name]
    if caller and not tool.permissions.issubset(caller.permissions):  # a bad argument would tell its schema
        check_permissions(gateway.engine.begin(tool, {}, caller))
    arguments, fresh, receipt = shown.from_model(tool, said)
    if isinstance(tool.parameters, Signature):
        from freshcall.gateway.typed import typed_arguments

        arguments = typed_arguments(tool, arguments)
    if handles:
        arguments |= {name: handles[name] for name in tool.policy.inject if name in handles}
    return gateway.begin(
        name, arguments, caller, options_from(receipt, operation_id, fresh, approver, variant)
    )


def reply_to(
    gateway: Gateway, name: str, said: Mapping[str, Any], caller: Caller | None = None, **options: Any
) -> Flow[Reply]:
    """A refusal, or a tool's exception, becomes a reply like any other."""
    try:
        call = begin_said(gateway, name, said, caller, **options)
        result = yield from gateway.engine.perform(call)
    except Exception as error:
        return Reply(shown.error_text(error), True, error=error)
    return Reply(shown.result_text(call.tool, result), result.outcome not in RESULTS, result)
