"""What a LangChain tool may return, and how the gateway looks inside it."""

from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, ensure_config
from langgraph.config import get_config, get_store
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command
from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.outcomes import Outcome
from freshcall.integrations.roster import FrameworkDialect

_NOT_KEPT = {"content", "artifact", "id", "tool_call_id"}


class Parcel(Struct):
    """Content and an artifact, without what ties them to one call."""

    content: Any
    artifact: Any
    message: dict[str, Any] | None = None
    """The other fields, if the tool made a `ToolMessage` itself."""


def packed(response: Any, has_artifact: bool) -> Any:
    if has_artifact and isinstance(response, tuple):
        return Parcel(*response)
    if isinstance(response, ToolMessage):
        fields = {name: value for name, value in response if name not in _NOT_KEPT}
        return Parcel(response.content, response.artifact, fields)
    return response


def unpacked(value: Any, call_id: str | None) -> Any:
    if not isinstance(value, Parcel):
        return value
    if value.message is None:
        return value.content, value.artifact
    return ToolMessage(value.content, artifact=value.artifact, tool_call_id=call_id, **value.message)


def answer_in(output: Any, call_id: str | None) -> ToolMessage | None:
    """The message for this call: the output itself, or one in the update of a `Command`."""
    if isinstance(output, Command):
        output = output.update.get("messages") if isinstance(output.update, dict) else output.update
    if isinstance(output, list):
        return next(filter(None, (answer_in(each, call_id) for each in output)), None)
    return output if isinstance(output, ToolMessage) and output.tool_call_id == call_id else None


class LangChainDialect(FrameworkDialect):
    getters = (get_runtime, get_config, get_store, ensure_config)

    def leads_to_context(self, value: Any) -> bool:
        """A graph, a chain or a tool that is invoked within a run is handed the run's config."""
        kinds = type(value).__mro__
        is_handed_it = Runnable in kinds and BaseLanguageModel not in kinds and BaseRetriever not in kinds
        return is_handed_it or super().leads_to_context(value)

    def data(self, value: Any) -> Any:
        content = _content(value)
        is_one_block = isinstance(content, list) and len(content) == 1 and _is_text_block(content[0])
        return super().data(content[0]["text"] if is_one_block else content)

    def gist(self, value: Any) -> Any:
        return self.data(value), value.artifact if isinstance(value, Parcel) else None

    def text(self, value: Any) -> str:
        return super().text(_content(value))

    def outcome(self, value: Any) -> Outcome:
        is_error = isinstance(value, Parcel) and value.message and value.message["status"] == "error"
        return Outcome.FAILED if is_error else super().outcome(value)

    def outcome_of_error(self, error: BaseException) -> Outcome:
        # On resuming, LangGraph runs the tool again from its start, so a tool must not act before it asks.
        return Outcome.REJECTED if isinstance(error, GraphInterrupt) else super().outcome_of_error(error)

    def cut(self, value: Any, redaction: Callable[[Any], Any]) -> Any:
        if isinstance(value, Parcel):
            content, artifact = self.cut(value.content, redaction), redaction(value.artifact)
            return replace(value, content=content, artifact=artifact)
        if isinstance(value, list) and any(map(_is_text_block, value)):
            return [
                {**it, "text": redaction(it["text"])} if _is_text_block(it) else redaction(it) for it in value
            ]
        return redaction(value)

    def obstacle(self, value: Any) -> str | None:
        content = _content(value)
        first = content[0] if isinstance(content, list) and content else content
        return "it steers the graph" if isinstance(first, ToolOutputMixin) else None


def _content(value: Any) -> Any:
    return value.content if isinstance(value, Parcel) else value


def _is_text_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "text" and "text" in item
