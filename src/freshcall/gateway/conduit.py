"""The part of a `Gateway` that fronts and adapters build on: a call in steps, and a way to run flows."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from freshcall.core.caller import Caller
from freshcall.core.errors import Unfaithful
from freshcall.core.result import Result, Status
from freshcall.engine.call import NO_OPTIONS, Call, Options
from freshcall.engine.engine import Engine
from freshcall.engine.steps import Flow
from freshcall.gateway.runtime import Runtime
from freshcall.gateway.toolbox import Toolbox

T = TypeVar("T")


class Conduit:
    toolbox: Toolbox
    engine: Engine
    runtime: Runtime

    def begin(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None,
        caller: Caller | None = None,
        options: Options = NO_OPTIONS,
    ) -> Call[Any]:
        found = self.toolbox[tool]
        return self.engine.begin(found, found.parameters.complete(arguments or {}), caller, options)

    def perform(self, call: Call[Any]) -> Result[Any]:
        return self.hit_at_once(call) or self.run(self.engine.perform(call))

    async def aperform(self, call: Call[Any]) -> Result[Any]:
        return self.hit_at_once(call) or await self.arun(self.engine.perform(call))

    def hit_at_once(self, call: Call[Any]) -> Result[Any] | None:
        """A hit, if there is one to be had without blocking. Otherwise `aperform` the same call."""
        if kept := self.engine.recall(call):
            try:
                return self.engine.cache.result(call, kept, Status.HIT)
            except Unfaithful:
                pass
        return None

    def cached(self, call: Call[Any]) -> Result[Any] | None:
        """A hit from memory or the store, or else None. The origin is never asked."""
        return self.run(self.engine.cached(call))

    def rendered_at_once(self, call: Call[Any], render: Callable[[Result[Any]], bytes]) -> bytes | None:
        """Like `hit_at_once`, but gives `render(result)`, which is worked out once for each entry.

        `render` may depend on nothing but the result, and must be equal from call to call.
        """
        kept, cache = self.engine.recall(call), self.engine.cache
        if kept is None or call.key is None:
            return None
        if kept.renderings and (rendered := kept.renderings.get(render)):
            kept.uses += 1
            return rendered
        with suppress(Unfaithful):
            rendered = render(cache.result(call, kept, Status.HIT))
            if cache.tier.reserve(call.key, kept, len(rendered) + 300):
                kept.renderings = {**(kept.renderings or {}), render: rendered}
            return rendered
        return None

    def run(self, flow: Flow[T]) -> T:
        return self.runtime.run(flow)

    def arun(self, flow: Flow[T]) -> Coroutine[Any, Any, T]:
        return self.runtime.arun(flow)
