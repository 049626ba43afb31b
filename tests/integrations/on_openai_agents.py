import json
from dataclasses import replace

from agents import Agent, FunctionTool, RunConfig, RunContextWrapper, Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from freshcall.integrations.openai_agents import Freshcall
from tests.integrations.script import Host, Reply, Script, Visitor, caller_for

UNTRACED = RunConfig(tracing_disabled=True)
_MOST_TURNS = 10


class Agents(Host):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.tools = [it if isinstance(it, FunctionTool) else function_tool(it) for it in self.functions]
        if self.gateway:
            front = Freshcall(self.gateway, lambda run: caller_for(run.context.user), **self.settings)
            self.tools = front.tools(self.tools)

    @staticmethod
    def with_context(body):
        def my_notes(run: RunContextWrapper[Visitor], topic: str) -> dict:
            """The user's own notes."""
            return body(run.context.user, topic)

        return my_notes

    def agent(self, script, **options):
        def respond(request):
            self.offered = {it.name: (it.description, it.params_json_schema) for it in request.tools}
            outputs = [it for it in request.input if it.get("type") == "function_call_output"]
            calls = script.next_calls({it["call_id"]: Reply(str(it["output"]), it) for it in outputs})
            items = [function_call(name, arguments, call_id=id) for name, arguments, id in calls]
            return items or [assistant_message("Done.")]

        model = ScriptedModel([ModelStep.respond(respond)] * _MOST_TURNS)
        return Agent(**{"name": "Shop", "model": model, "tools": self.tools} | options)

    async def invoke(self, agent, user, **options):
        return await Runner.run(agent, "Please.", context=Visitor(user), run_config=UNTRACED, **options)

    async def run(self, user, *turns):
        await self.invoke(self.agent(script := Script(turns)), user)
        return script.replies

    def _asking_first(self, script):
        return self.agent(script, tools=[replace(tool, needs_approval=True) for tool in self.tools])

    async def paused(self, user, calls):
        state = (result := await self.invoke(self._asking_first(Script([calls])), user)).to_state()
        for interruption in result.interruptions:
            state.approve(interruption)
        return json.dumps(state.to_json(context_serializer=vars)).encode()

    async def resume(self, user, calls, saved):
        agent = self._asking_first(script := Script([], calls))
        state = await RunState.from_json(agent, json.loads(saved), context_override=Visitor(user))
        await Runner.run(agent, state, run_config=UNTRACED)
        return script.replies
