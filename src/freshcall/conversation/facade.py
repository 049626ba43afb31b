"""The `Conversation`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any, TypeVar, get_args

import msgspec

from freshcall.conversation.entries import Content, Reply
from freshcall.conversation.errors import ConversationConflict
from freshcall.conversation.inbox import Inbox
from freshcall.conversation.journal import Journal
from freshcall.conversation.messages import checked_message
from freshcall.conversation.notices import Notice
from freshcall.conversation.terms import Terms
from freshcall.conversation.transcript import Request
from freshcall.conversation.turn import Turn
from freshcall.core.caller import Caller, current_caller
from freshcall.core.errors import ConfigError, StoreDown, StoreUnavailable
from freshcall.core.plain import as_text
from freshcall.engine.steps import Flow, Run
from freshcall.engine.tool import is_async
from freshcall.usage.events import Outcome

T = TypeVar("T")


class Conversation(Terms):
    """A durable, append-only log that builds requests for a provider's SDK and runs the tool calls.

        chat = Conversation(gateway, "case-7", provider="anthropic", model="claude-sonnet-4-6", rules=RULES)
        chat.say("Where is order A1?")
        while request := chat.next_request():
            reply = chat.record(client.messages.create(**request))

    Each method but `notify` has an async form with an `a` in front. Assign to `rules`, `persona`, `caller`,
    `tools`, `model` or `settings` at any time; the next request uses them.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._inbox = Inbox()
        self._journal: Journal | None = None
        self._in_use = Lock()

    @property
    def task(self) -> int:
        """The number of the latest task that this object has seen, from 1."""
        return self._journal.history.task if self._journal else 0

    def say(self, content: Content, *, context: Mapping[str, Any] | None = None) -> None:
        """Add the user's message: text, or the provider's content blocks.

        `context` is what changes from message to message, such as the open file. It follows as a notice.
        """
        self.gateway.run(self._saying(content, context))

    async def asay(self, content: Content, *, context: Mapping[str, Any] | None = None) -> None:
        await self.gateway.arun(self._saying(content, context))

    def next_request(self) -> Request | None:
        """Run the pending tool calls, and give what to send; None if the model has nothing to answer."""
        return self.gateway.run(self._turn(Turn.next_request))

    async def anext_request(self) -> Request | None:
        return await self.gateway.arun(self._turn(Turn.next_request))

    def record(self, response: Any) -> Reply:
        """Add the provider's response to the latest request, and count its usage."""
        return self.gateway.run(self._turn(Turn.record, response))

    async def arecord(self, response: Any) -> Reply:
        return await self.gateway.arun(self._turn(Turn.record, response))

    def run(self, create: Callable[..., Any]) -> Reply | None:
        """The whole loop, with a method such as `client.messages.create`. None if nothing was asked."""
        return self.gateway.run(self._running(create))

    async def arun(self, create: Callable[..., Any]) -> Reply | None:
        return await self.gateway.arun(self._running(create))

    def notify(self, text: str, *, key: str | None = None, wake: bool = False) -> None:
        """Tell the model, with the next request, of a change. With `wake`, that is reason for a request.

        It replaces a waiting notice with the same `key`, never blocks, and may be called from any thread.
        """
        text = as_text(text)
        self._inbox.add(Notice(key or text, text, self.gateway.engine.link.clock.wall()), wake)

    def mark(self, outcome: Outcome, *, task: int | None = None) -> None:
        """Say how a task really went (by default the latest), and end it if it is open."""
        self.gateway.run(self._marking(outcome, task))

    async def amark(self, outcome: Outcome, *, task: int | None = None) -> None:
        await self.gateway.arun(self._marking(outcome, task))

    def retract(self) -> None:
        """For a request that the provider will never accept: take back what has had no reply.

        Messages go with their context, and results lose their images and most of their text. The task fails.
        """
        self.gateway.run(self._turn(Turn.retract))

    async def aretract(self) -> None:
        await self.gateway.arun(self._turn(Turn.retract))

    def export(self) -> dict[str, Any]:
        """The whole log as JSON holds it, with what compaction has hidden from the model."""
        return self.gateway.run(self._alone(self._exporting))

    async def aexport(self) -> dict[str, Any]:
        return await self.gateway.arun(self._alone(self._exporting))

    def erase(self) -> None:
        """Delete the log. The ID then names an empty conversation."""
        self.gateway.run(self._alone(self._erasing))

    async def aerase(self) -> None:
        await self.gateway.arun(self._alone(self._erasing))

    def _saying(self, content: Content, context: Mapping[str, Any] | None) -> Flow[None]:
        return self._turn(Turn.say, *checked_message(content, context or {}))

    def _marking(self, outcome: Outcome, task: int | None) -> Flow[None]:
        if outcome not in get_args(Outcome):
            raise ConfigError(f"An outcome is one of {', '.join(get_args(Outcome))}, not {outcome!r}.")
        return self._turn(Turn.mark, outcome, task)

    def _running(self, create: Callable[..., Any]) -> Flow[Reply | None]:
        reply = None
        while request := (yield from self._turn(Turn.next_request)):
            response = yield Run(partial(create, **request), is_async(create), current_caller())
            reply = yield from self._turn(Turn.record, response)
        return reply

    def _exporting(self, caller: Caller, journal: Journal) -> Flow[dict[str, Any]]:
        head, entries = yield from journal.log.read_all()
        about = {name: getattr(head, name) for name in ("format", "id", "tenant", "user", "provider")}
        return about | {"entries": msgspec.to_builtins(entries)}

    def _erasing(self, caller: Caller, journal: Journal) -> Flow[None]:
        link = self.gateway.engine.link
        yield from journal.log.erase()
        yield from link.ask(link.store.scrub)
        self._journal, self._inbox = None, Inbox()

    def _turn(self, step: Callable[..., Flow[T]], *arguments: Any) -> Flow[T]:
        self._check_options()
        return self._alone(lambda caller, journal: step(Turn(self, caller, journal, self._inbox), *arguments))

    def _alone(self, flow: Callable[[Caller, Journal], Flow[T]]) -> Flow[T]:
        caller = self._present_caller()
        if not self._in_use.acquire(blocking=False):
            raise ConversationConflict(
                "Another thread or task is using this conversation. Nothing was added."
            )
        try:
            self._journal = self._journal or Journal(
                self.gateway.engine.records, caller, self.id, self.provider
            )
            return (yield from flow(caller, self._journal))
        except StoreDown as error:
            raise StoreUnavailable(f"The conversation's store is down ({error}). Try again later.") from None
        finally:
            self._in_use.release()
