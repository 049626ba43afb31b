"""How the gateway looks inside an MCP tool result."""

from collections.abc import Callable
from typing import Any

from freshcall.core.dialect import Dialect
from freshcall.core.outcomes import Outcome, outcome_of_value
from freshcall.core.plain import as_text, parsed
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.wire import OWN_PREFIX, Json, needs_input, with_meta

_SINGLE_USE = OWN_PREFIX + "single_use"
_USER_MUST_VISIT_A_URL_FIRST = -32042
_LINK_FIELDS = {"uri", "name", "title", "description", "size", "icons"}
_BLOCK_FIELDS = {"type", "text", "data", "blob", "mimeType", "resource", "annotations", *_LINK_FIELDS}


def single_use(result: Json) -> Json:
    """Marks a result that depends on more than its key."""
    return with_meta(result, {**result.get("_meta", {}), _SINGLE_USE: True})


class McpDialect(Dialect):
    def data(self, value: Json) -> Any:
        if (structured := value.get("structuredContent")) is not None:
            return parsed(structured["result"]) if _is_wrapper(structured) else structured
        parts = [parsed(block["text"]) if "text" in block else block for block in value.get("content", ())]
        return parts[0] if len(parts) == 1 else parts

    def gist(self, value: Json) -> Any:
        return self.data(value), [block for block in value.get("content", ()) if "text" not in block]

    def text(self, value: Json) -> str:
        texts = [block["text"] for block in value.get("content", ()) if "text" in block]
        return "\n".join(texts) if texts else as_text(self.data(value))

    def outcome(self, value: Json) -> Outcome:
        if value.get("isError") or outcome_of_value(self.text(value)) is Outcome.FAILED:
            return Outcome.FAILED
        return super().outcome(value)

    def outcome_of_error(self, error: BaseException) -> Outcome:
        if getattr(error, "code", None) == _USER_MUST_VISIT_A_URL_FIRST:
            return Outcome.REJECTED
        return error.outcome if isinstance(error, UpstreamError) else super().outcome_of_error(error)

    def cut(self, value: Json, redaction: Callable[[Any], Any]) -> Json:
        if needs_input(value):
            return value
        content = [_cut_block(block, redaction) for block in value.get("content", ())]
        # `_meta` and an upstream's own fields may repeat the data, and paths were not written for them.
        cut: Json = {"content": content} | ({"isError": value["isError"]} if "isError" in value else {})
        cut = single_use(cut) if self.obstacle(value) else cut
        if (whole := value.get("structuredContent")) is not None:
            left = {"result": redaction(whole["result"])} if _is_wrapper(whole) else redaction(whole)
            cut["structuredContent"] = left
            if left != whole:
                # The text may tell the same in prose, where no field can be found.
                others = [block for block in content if "text" not in block]
                cut["content"] = [{"type": "text", "text": as_text(self.data(cut))}, *others]
        return cut

    def obstacle(self, value: Json) -> str | None:
        if needs_input(value):
            return "the upstream asked for input"
        if _SINGLE_USE in value.get("_meta", ()):
            return "it rests on the client's answers, or on roots that were changing"
        return None


def _is_wrapper(structured: Any) -> bool:
    """The Python SDKs put whatever is not an object into `{"result": ...}`."""
    return isinstance(structured, dict) and structured.keys() == {"result"}


def _cut_block(block: Json, redaction: Callable[[Any], Any]) -> Json:
    block = {field: value for field, value in block.items() if field in _BLOCK_FIELDS}
    if block.get("resource"):
        return {**block, "resource": _cut_block(block["resource"], redaction)}
    return {**block, "text": redaction(block["text"])} if "text" in block else block


MCP = McpDialect()
