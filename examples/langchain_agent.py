"""A LangChain agent whose reads are reused and whose writes run once. The model is scripted.

pip install "freshcall[langchain]"
python examples/langchain_agent.py
"""

from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from freshcall import Caller, Gateway
from freshcall.integrations.langchain import Freshcall

ORDERS = {"A1": "open"}
POLICIES = {
    "get_order": {"kind": "read", "ttl": "30s", "depends_on": ["order:{order_id}"]},
    "cancel_order": {"kind": "write", "changes": ["order:{order_id}"]},
}


@dataclass
class Visitor:
    user: str


@tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return ORDERS[order_id]


@tool
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    ORDERS[order_id] = "cancelled"
    return "done"


class ScriptedModel(GenericFakeChatModel):
    """Calls the tool that the user names, and repeats its result."""

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        said, reply = messages[-1], AIMessage(messages[-1].content)
        if said.type == "human":
            reply = AIMessage("", tool_calls=[{"name": said.content, "args": {"order_id": "A1"}, "id": "1"}])
        self.messages = iter([reply])
        return super()._generate(messages, *arguments, **options)


gateway = Gateway("shop", "memory://")
agent = create_agent(
    ScriptedModel(messages=iter([])),
    [get_order, cancel_order],
    context_schema=Visitor,
    middleware=[Freshcall(gateway, lambda run: Caller("acme", run.context.user), policies=POLICIES)],
)

STORY = [
    ("ann", "get_order"),
    ("ann", "get_order"),
    ("bob", "get_order"),
    ("bob", "cancel_order"),
    ("ann", "get_order"),
]
for user, request in STORY:
    state = agent.invoke({"messages": [("user", request)]}, context=Visitor(user))
    print(f"{user} {request}:", *state["messages"][-1].content.split())
