"""An OpenAI Agents SDK agent whose reads are reused and whose writes run once. The model is scripted.

pip install "freshcall[openai-agents]"
python examples/openai_agent.py
"""

from dataclasses import dataclass

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from freshcall import Caller, Gateway
from freshcall.integrations.openai_agents import Freshcall

ORDERS = {"A1": "open"}
POLICIES = {
    "get_order": {"kind": "read", "ttl": "30s", "depends_on": ["order:{order_id}"]},
    "cancel_order": {"kind": "write", "changes": ["order:{order_id}"]},
}


@dataclass
class Visitor:
    user: str


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return ORDERS[order_id]


@function_tool
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    ORDERS[order_id] = "cancelled"
    return "done"


def respond(request):
    """Calls the tool that the user names, and repeats its result."""
    said = request.input[-1]
    if said.get("role") == "user":
        return [function_call(said["content"], {"order_id": "A1"}, call_id="1")]
    return [assistant_message(said["output"])]


set_tracing_disabled(True)
gateway = Gateway("shop", "memory://")
freshcall = Freshcall(gateway, lambda run: Caller("acme", run.context.user), policies=POLICIES)
agent = Agent(
    "Shop",
    model=ScriptedModel([ModelStep.respond(respond)] * 10),
    tools=freshcall.tools([get_order, cancel_order]),
)

STORY = [
    ("ann", "get_order"),
    ("ann", "get_order"),
    ("bob", "get_order"),
    ("bob", "cancel_order"),
    ("ann", "get_order"),
]
for user, request in STORY:
    result = Runner.run_sync(agent, request, context=Visitor(user))
    print(f"{user} {request}:", *result.final_output.split())
