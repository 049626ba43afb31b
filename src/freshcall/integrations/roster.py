"""A framework's tools as the gateway's: each with its policy, and an identity that no other code has."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from freshcall.core.caller import Caller
from freshcall.core.dialect import Dialect
from freshcall.core.errors import UnknownTool
from freshcall.core.hashing import fingerprint, random_token
from freshcall.core.log import warn
from freshcall.core.outcomes import Outcome
from freshcall.core.parameters import Arguments
from freshcall.core.plain import as_text
from freshcall.core.policy import Policy, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.reach import reached_from
from freshcall.core.surroundings import fingerprint_of_held
from freshcall.core.versions import bare, version_of
from freshcall.engine.tool import ReadTool, Tool
from freshcall.gateway import shown
from freshcall.gateway.config_file import parse_config
from freshcall.gateway.facade import Gateway
from freshcall.gateway.toolbox import PYTHON

Runner = Callable[[Arguments], Any]
Policies = Mapping[str, Mapping[str, Any]]

RUNNERS: ContextVar[Mapping[str, Runner]] = ContextVar("freshcall.runners")
"""How to run each tool that the current call may need, inside the framework's current run."""

_MOST_TOOLS = 2048  # a program may build new tools for every request
_UNCOVERED = "it receives context that the caller may not cover; say what it depends on with vary=[...]"
_WRAPPED = "a hit would skip the decorator above freshcall's; put freshcall's outermost"


class Description(NamedTuple):
    schema: Mapping[str, Any]
    function: Callable[..., Any] | None
    """None if its code is elsewhere."""
    is_given_context: bool
    text: str = ""
    handles: Collection[str] = ()
    """What the framework passes to it among the model's arguments."""


class Member(NamedTuple):
    tool: Tool[Any]
    owner: object
    """Held, so that no other object gets its `id`."""
    described: Description
    decorated: Tool[Any] | None
    """Where the gateway's decorator is under the framework's. It gives the policy, and steps aside."""
    takes_context: Callable[[], bool]
    """Whether it is given context, or fetches it."""
    reserved: Collection[str]
    """The names of the arguments that are the gateway's."""
    schema: dict[str, Any] | None
    """For the model; None where the framework's own will do."""

    def obstacle(self, caller: Caller) -> str | None:
        """Why a read is not reused."""
        tool, decorated = self.tool, self.decorated
        if not isinstance(tool, ReadTool):
            return None
        if decorated and getattr(self.described.function, "__wrapped__", None) is not decorated.function:
            return _WRAPPED
        if tool.policy.vary is None:
            return _UNCOVERED if self.takes_context() else None
        if (missing := tool.policy.vary.difference(caller.context)) and self.takes_context():
            return f"vary names {min(missing)!r}, which is not in Caller.context"
        return None


class _OutsideItsAgent(UnknownTool):
    pass


class FrameworkDialect(Dialect):
    getters: Collection[object] = ()
    """The framework's functions that give any code the context of the current run."""

    def leads_to_context(self, value: Any) -> bool:
        return type(value) is ContextVar or any(value is getter for getter in self.getters)

    def outcome_of_error(self, error: BaseException) -> Outcome:
        return Outcome.UNREACHABLE if isinstance(error, _OutsideItsAgent) else super().outcome_of_error(error)


class Roster:
    def __init__(
        self, gateway: Gateway, policies: Policies | None, upstream: str | None, dialect: FrameworkDialect
    ) -> None:
        self._toolbox, self._upstream, self._dialect = gateway.toolbox, upstream, dialect
        self._inline = parse_config({"name": gateway.name, "tools": dict(policies or {})})
        self._setting = (upstream, dialect, repr(policies))
        self._members: dict[tuple[Any, ...], Member] = self._toolbox.attached.setdefault(Roster, {})

    def member(
        self, name: str, owner: object, describe: Callable[[], Description], is_async: bool = True
    ) -> Member:
        """`owner` is the object that is the tool from one call to the next: as a rule, its function."""
        key = (name, id(owner), is_async, self._setting)
        if (member := self._members.get(key)) is None:
            member = self._members.setdefault(key, self._enrolled(name, owner, describe(), is_async))
            for oldest in list(self._members)[:-_MOST_TOOLS]:
                self._members.pop(oldest, None)
        return member

    def warn_of_typos(self, members: Collection[Member]) -> None:
        """A misspelt policy would leave a write unguarded. `members` are all the tools of one agent."""
        undeclared = [each.tool.name for each in members if isinstance(each.tool.policy, Undeclared)]
        for name in self._inline.tools.keys() - self._toolbox.tools.keys() if undeclared else ():
            if close := get_close_matches(name, undeclared, 1, 0.85):
                self.warn_once(f"policies names {name!r}, but the tool is {close[0]!r}, which has no policy.")

    def warn_once(self, message: str) -> None:
        if message not in (warned := self._toolbox.attached.setdefault(Warning, set())):
            warned.add(message)
            warn("%s", message)

    def _enrolled(self, name: str, owner: object, described: Description, is_async: bool) -> Member:
        toolbox, function = self._toolbox, described.function
        decorated: Tool[Any] | None = getattr(function, "freshcall_tool", None)
        if decorated and decorated.upstream is not toolbox.upstream(decorated.upstream.name):
            decorated = None  # another gateway's
        upstream = decorated.upstream.name if decorated else self._upstream or PYTHON
        policy = self._policy(name, decorated, described)
        schema = as_text(described.schema).encode()
        version = decorated.version if decorated else fingerprint(version_of(function).encode() + schema, 6)
        if is_read := isinstance(policy, ReadPolicy):
            # In the key even under a declared version, since two agents may have different code for a name.
            held = "" if decorated else fingerprint_of_held(owner) or self._upstream or random_token()
            identity = [type(self._dialect).__name__, version, held]
            policy = replace(policy, schema_version=repr([policy.schema_version, *identity]))
        listed = toolbox.tools.get(name)
        tool = toolbox.add_remote(
            name,
            _dispatcher(name, is_async),
            upstream=upstream,
            schema=described.schema,
            version=version,
            description=described.text,
            home=decorated.home if decorated else toolbox.home_of(function or type(owner), is_read),
            policy=policy,
            dialect=self._dialect,
            code=function,
        )
        if isinstance(tool, ReadTool):  # one that is built anew for each request keeps its entries in memory
            equal = toolbox.attached.setdefault(ReadTool, WeakValueDictionary())
            # Not by `identity`, which must wait for its first use.
            module = id(getattr(bare(function), "__globals__", None))
            tool = equal.setdefault((tool.declaration, module, is_async, decorated, self._setting), tool)
        # The name stays with a tool that runs anywhere.
        toolbox.tools[name] = listed if listed and not isinstance(listed.dialect, FrameworkDialect) else tool
        for rule in self._inline.rules():
            write = rule.policy
            if isinstance(tool, ReadTool) and isinstance(write, WritePolicy) and name in write.receipt_from:
                tool.give_receipts(rule.key, write.receipt_ttl)
        reserved = (*shown.added_parameters(tool).values(), *tool.hidden)
        for_model = shown.schema_for_model(tool) if reserved else None
        return Member(tool, owner, described, decorated, self._context_test(described), reserved, for_model)

    def _context_test(self, described: Description) -> Callable[[], bool]:
        function, leads_to_context = described.function, self._dialect.leads_to_context
        itself = getattr(function, "__self__", None)

        @lru_cache(maxsize=1)
        def fetches(modules: int) -> bool:
            """Asked again after any import, since a tool may import its helpers when it runs."""
            return any(leads_to_context(each) for each in reached_from(function) if each is not itself)

        return lambda: described.is_given_context or fetches(len(sys.modules))

    def _policy(self, name: str, decorated: Tool[Any] | None, described: Description) -> Policy:
        if decorated:  # the framework hides its own context already
            policy: Policy = decorated.policy
            return replace(policy, inject=policy.inject.intersection(described.schema.get("properties", ())))
        return self.declared(name)

    def declared(self, name: str) -> Policy:
        rule = self._inline.rule_for(name) or self._toolbox.config.rule_for(name, self._upstream or PYTHON)
        return rule.policy if rule else Undeclared()


def takes_more_than(function: Callable[..., Any] | None, described: Collection[str]) -> bool:
    """Whether it has a parameter that the model does not fill. Unknown code may have."""
    return function is None or any(
        parameter.name not in described and parameter.kind is not parameter.VAR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )


def _dispatcher(name: str, is_async: bool) -> Runner:
    def run(arguments: Arguments) -> Any:
        if (runner := RUNNERS.get({}).get(name)) is None:
            raise _OutsideItsAgent(f"{name} belongs to an agent framework, and runs only when that calls it.")
        return runner(arguments)

    async def run_async(arguments: Arguments) -> Any:
        return await run(arguments)

    return run_async if is_async else run
