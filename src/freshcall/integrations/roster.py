"""A framework's tools as the gateway's: each with its policy, and an identity that no other code has."""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from freshcall.core.dialect import Dialect
from freshcall.core.errors import UnknownTool
from freshcall.core.hashing import fingerprint, random_token
from freshcall.core.log import warn
from freshcall.core.outcomes import Outcome
from freshcall.core.parameters import Arguments
from freshcall.core.plain import as_text
from freshcall.core.policy import Policy, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.versions import bare, version_of
from freshcall.engine.tool import ReadTool, Tool
from freshcall.gateway import shown
from freshcall.gateway.config_file import parse_config
from freshcall.gateway.facade import Gateway
from freshcall.gateway.toolbox import PYTHON
from freshcall.integrations.code import carries_handle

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
    takes_context: bool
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
    obstacle: str | None
    """Why a read is never reused."""
    reserved: Collection[str]
    """The names of the arguments that are the gateway's."""
    schema: dict[str, Any] | None
    """For the model; None where the framework's own will do."""


class _OutsideItsAgent(UnknownTool):
    pass


class FrameworkDialect(Dialect):
    def outcome_of_error(self, error: BaseException) -> Outcome:
        return Outcome.UNREACHABLE if isinstance(error, _OutsideItsAgent) else super().outcome_of_error(error)


class Roster:
    def __init__(
        self, gateway: Gateway, policies: Policies | None, upstream: str | None, dialect: Dialect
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
            is_private = not decorated and self._upstream is None and carries_handle(owner)
            identity = [type(self._dialect).__name__, random_token() if is_private else version]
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
            module = id(
                getattr(bare(function), "__globals__", None)
            )  # `identity` must wait for its first use
            tool = equal.setdefault((tool.declaration, module, is_async, decorated, self._setting), tool)
        # The name stays with a tool that runs anywhere.
        toolbox.tools[name] = listed if listed and not isinstance(listed.dialect, FrameworkDialect) else tool
        for rule in self._inline.rules():
            write = rule.policy
            if isinstance(tool, ReadTool) and isinstance(write, WritePolicy) and name in write.receipt_from:
                tool.give_receipts(rule.key, write.receipt_ttl)
        reserved = (*shown.added_parameters(tool).values(), *tool.hidden)
        for_model = shown.schema_for_model(tool) if reserved else None
        obstacle = _obstacle(tool, decorated, described)
        return Member(tool, owner, described, decorated, obstacle, reserved, for_model)

    def _policy(self, name: str, decorated: Tool[Any] | None, described: Description) -> Policy:
        if decorated:  # the framework hides its own context already
            policy: Policy = decorated.policy
            return replace(policy, inject=policy.inject.intersection(described.schema.get("properties", ())))
        rule = self._inline.rule_for(name) or self._toolbox.config.rule_for(name, self._upstream or PYTHON)
        return rule.policy if rule else Undeclared()


def _obstacle(tool: Tool[Any], decorated: Tool[Any] | None, described: Description) -> str | None:
    if not isinstance(tool, ReadTool):
        return None
    if decorated and getattr(described.function, "__wrapped__", None) is not decorated.function:
        return _WRAPPED
    return _UNCOVERED if described.takes_context and tool.policy.vary is None else None


def _dispatcher(name: str, is_async: bool) -> Runner:
    def run(arguments: Arguments) -> Any:
        if (runner := RUNNERS.get({}).get(name)) is None:
            raise _OutsideItsAgent(f"{name} belongs to an agent framework, and runs only when that calls it.")
        return runner(arguments)

    async def run_async(arguments: Arguments) -> Any:
        return await run(arguments)

    return run_async if is_async else run
