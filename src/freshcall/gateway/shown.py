"""What a model is shown and may say. Every front and adapter speaks through this."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from freshcall.core.errors import BadArguments, FreshcallError
from freshcall.core.outcomes import MAY_STILL_ACT
from freshcall.core.parameters import Arguments
from freshcall.core.plain import plain
from freshcall.core.result import Acknowledgement, Confirmation, Result, Status
from freshcall.engine.tool import ReadTool, Tool, WriteTool

_FRESH = "Set to true only when a result from moments ago will not do."


def added_parameters(tool: Tool[Any]) -> dict[str, str]:
    """The names under which a model gives `fresh` or `receipt`. They step aside for the tool's own."""
    if isinstance(tool, WriteTool):
        wanted = ["receipt"] if tool.policy.receipt_from else []
    else:
        wanted = ["fresh"] if isinstance(tool, ReadTool) and tool.policy.ttl else []
    return {role: f"freshcall_{role}" if role in tool.parameters.names else role for role in wanted}


def schema_for_model(tool: Tool[Any], schema: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The tool's JSON schema, or this one, less its hidden arguments and with `fresh` or `receipt` added."""
    if schema is None and (schema := tool.schema) is None:
        from freshcall.gateway.typed import schema_of

        schema = schema_of(tool)
    added = added_parameters(tool)
    if not (added or tool.hidden):
        return dict(schema)
    properties = {
        name: each for name, each in (schema.get("properties") or {}).items() if name not in tool.hidden
    }
    required = [name for name in schema.get("required") or () if name not in tool.hidden]
    if "fresh" in added:
        properties[added["fresh"]] = {"type": "boolean", "description": _FRESH}
    if "receipt" in added:
        reads = list(tool.policy.receipt_from)
        which = (
            f"receipt from a recent {reads[0]} result"
            if len(reads) == 1
            else (f"receipts from recent results of {' and '.join(reads)}, separated by spaces")
        )
        properties[added["receipt"]] = {"type": "string", "description": f"The {which}."}
        required.append(added["receipt"])
    rest = {key: value for key, value in schema.items() if key != "required"}
    return rest | {"properties": properties} | ({"required": required} if required else {})


def from_model(tool: Tool[Any], said: Mapping[str, Any]) -> tuple[Arguments, bool, Any]:
    """Split JSON that a model or client gave into the tool's own arguments, `fresh` and `receipt`."""
    arguments, added = dict(said), added_parameters(tool)
    fresh = arguments.pop(added["fresh"], None) if "fresh" in added else None
    receipt = arguments.pop(added["receipt"], None) if "receipt" in added else None
    if tool.hidden and (hidden := tool.hidden.intersection(arguments)):
        raise BadArguments(f"{tool.name} has no argument {min(hidden)!r}. Call it again without that.")
    return arguments, fresh is True or fresh == "true", receipt


def notes(result: Result[Any]) -> str | None:
    """What a model should know beside the value, a short line each. None for an ordinary miss or write."""
    lines = []
    if result.status in (Status.HIT, Status.STALE):
        what = "Reused result" if result.status is Status.HIT else "Stale result (the origin is failing)"
        verb = "expires" if result.status is Status.HIT else "expired"
        until = f", {verb} {_time(result.expires_at)}" if result.expires_at else ""
        lines.append(f"{what} from {result.source.upstream}: observed {_time(result.observed_at)}{until}.")
    elif result.status is Status.REPLAYED:
        lines.append(
            f"Already done at {_time(result.observed_at)}, and not done again. This is its recorded result."
        )
    elif result.status is Status.EXECUTED and result.outcome in MAY_STILL_ACT:
        lines.append(result.reason or "")
    if result.confirmation in (Confirmation.REPORTED, Confirmation.PHYSICAL):
        lines.append(f"Confirmation: {result.confirmation}.")
    if result.receipt:
        lines.append(f"Receipt: {result.receipt}")
    return "\n".join(f"[freshcall] {line}" for line in lines) or None


def details(result: Result[Any]) -> dict[str, Any]:
    """The same for programs, as JSON holds it: everything but the value."""
    fields = {name: getattr(result, name) for name in Result.__struct_fields__ if name != "value"}
    return plain({name: value for name, value in fields.items() if value is not None})  # type: ignore[no-any-return]


def acknowledgement_text(value: Acknowledgement) -> str:
    return f"Done (operation {value.operation_id}). Its result was not kept."


def result_text(tool: Tool[Any], result: Result[Any]) -> str:
    """The value and the notes, for a channel that has only text."""
    value = result.value
    text = acknowledgement_text(value) if isinstance(value, Acknowledgement) else tool.dialect.text(value)
    return "\n\n".join(filter(None, [text, notes(result)]))


def error_text(error: BaseException) -> str:
    """A refusal or a failure, with what freshcall knows of its outcome."""
    message = str(error) if isinstance(error, FreshcallError) else f"{type(error).__name__}: {error}"
    ours = [note for note in getattr(error, "__notes__", ()) if note.startswith("freshcall")]
    return "\n".join([f"Error: {message}", *ours])


@lru_cache(maxsize=1024)  # every hit on an entry shows the same two
def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
