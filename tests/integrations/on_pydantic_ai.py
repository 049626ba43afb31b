from pydantic_ai import Agent, RunContext, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel

from freshcall.integrations.pydantic_ai import Freshcall
from tests.integrations.script import Host, Reply, Script, Visitor, caller_for


class ErrorsAsText(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **details):
        raise ToolFailed(str(error)) if isinstance(error, OSError) else error


def replies_in(parts):
    prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
    texts = [
        text for it in prompts for text in ([it] if isinstance(it, str) else it) if isinstance(text, str)
    ]

    def reply(part):
        text = part.model_response() if isinstance(part, RetryPromptPart) else part.model_response_str()
        return Reply("\n".join([text, *(it for it in texts if f"({part.tool_call_id})" in it)]), part)

    return {it.tool_call_id: reply(it) for it in parts if isinstance(it, ToolReturnPart | RetryPromptPart)}


class Pydantic(Host):
    @staticmethod
    def with_context(body):
        def my_notes(run: RunContext[Visitor], topic: str) -> dict:
            """The user's own notes."""
            return body(run.deps.user, topic)

        return my_notes

    def agent(self, script, capabilities=(), **options):
        async def respond(messages, info):
            self.offered = {
                it.name: (it.description, it.parameters_json_schema) for it in info.function_tools
            }
            calls = script.next_calls(replies_in(messages[-1].parts))
            return ModelResponse([ToolCallPart(*each) for each in calls] or [TextPart("Done.")])

        front = self.gateway and Freshcall(
            self.gateway, lambda run: caller_for(run.deps.user), **self.settings
        )
        capabilities = [*filter(None, [front]), ErrorsAsText(), *capabilities]
        model = FunctionModel(respond)
        return Agent(model, deps_type=Visitor, tools=self.functions, capabilities=capabilities, **options)

    async def run(self, user, *turns):
        await self.agent(script := Script(turns)).run("Please.", deps=Visitor(user))
        return script.replies

    async def paused(self, user, calls):
        async with self.agent(Script([calls])).iter("Please.", deps=Visitor(user)) as run:
            async for node in run:
                if Agent.is_call_tools_node(node):
                    saved = ModelMessagesTypeAdapter.dump_json(run.all_messages())
                    break
        return saved

    async def resume(self, user, calls, saved):
        history = ModelMessagesTypeAdapter.validate_json(saved)
        await self.agent(script := Script([], calls)).run(message_history=history, deps=Visitor(user))
        return script.replies
