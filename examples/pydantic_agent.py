"""A Pydantic AI agent whose reads are reused and whose writes run once. The model is scripted.

pip install "freshcall[pydantic-ai]"
python examples/pydantic_agent.py
"""

from dataclasses import dataclass

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from freshcall import Caller, Gateway
from freshcall.integrations.pydantic_ai import Freshcall

ORDERS = {"A1": "open"}
POLICIES = {
    "get_order": {"kind": "read", "ttl": "30s", "depends_on": ["order:{order_id}"]},
    "cancel_order": {"kind": "write", "changes": ["order:{order_id}"]},
}


@dataclass
class Visitor:
    user: str


def respond(messages, info):
    """Calls the tool that the user names, and repeats its result."""
    said = " ".join(part.content for part in messages[-1].parts)
    if len(messages) == 1:
        return ModelResponse([ToolCallPart(said, {"order_id": "A1"}, "1")])
    return ModelResponse([TextPart(said)])


gateway = Gateway("shop", "memory://")
agent = Agent(
    FunctionModel(respond),
    deps_type=Visitor,
    capabilities=[Freshcall(gateway, lambda run: Caller("acme", run.deps.user), policies=POLICIES)],
)


@agent.tool_plain
def get_order(order_id: str) -> str:
    """Look up an order."""
    return ORDERS[order_id]


@agent.tool_plain
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    ORDERS[order_id] = "cancelled"
    return "done"


STORY = [
    ("ann", "get_order"),
    ("ann", "get_order"),
    ("bob", "get_order"),
    ("bob", "cancel_order"),
    ("ann", "get_order"),
]
for user, request in STORY:
    result = agent.run_sync(request, deps=Visitor(user))
    print(f"{user} {request}:", *result.output.split())
