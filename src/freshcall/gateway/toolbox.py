"""A gateway's tools and upstreams, by name."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from freshcall.core.caller import Caller
from freshcall.core.dialect import Dialect
from freshcall.core.errors import ConfigError, UnknownTool
from freshcall.core.hashing import random_token
from freshcall.core.parameters import Parameters, Signature
from freshcall.core.policy import Binding, Policy, Probe, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.surroundings import carries_the_same, closes_over_handle, has_the_same_code
from freshcall.core.versions import file_of, version_of
from freshcall.engine.counters import Counters
from freshcall.engine.gate import Upstream
from freshcall.engine.grounds import related
from freshcall.engine.tool import ReadTool, Tool, WriteTool, is_async
from freshcall.gateway.config import Config, UpstreamConfig, located

PYTHON = "python"
"""The upstream that Python tools share by default."""

_PLAIN = Dialect()


class Toolbox:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.tools: dict[str, Tool[Any]] = {}
        self.counters = Counters(config.name)
        self.attached: dict[type, Any] = {}
        """What adapters keep for as long as the gateway lives: a program may build one for each request."""
        self._upstreams: dict[str, Upstream] = {}

    def __getitem__(self, name: str) -> Tool[Any]:
        try:
            return self.tools[name]
        except KeyError:
            raise UnknownTool(f"There is no tool named {name[:200]!r}.") from None

    def visible_to(self, caller: Caller) -> list[Tool[Any]]:
        """In a fixed order, whatever order they were added in."""
        return [
            tool for _, tool in sorted(self.tools.items()) if tool.permissions.issubset(caller.permissions)
        ]

    def upstream(self, name: str) -> Upstream:
        if name not in self._upstreams:
            settings = self.config.upstreams.get(name) or UpstreamConfig()
            self._upstreams[name] = Upstream(
                name, settings.max_concurrency, settings.timeout, settings.max_per_tenant
            )
        return self._upstreams[name]

    def add_function(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        upstream: str | None = None,
        policy: Policy | None = None,
        dialect: Dialect = _PLAIN,
    ) -> Tool[Any]:
        is_named, name = bool(name), name or getattr(function, "__name__", None)
        if not name or not callable(function):
            raise ConfigError(
                f"a {type(function).__name__} is not a named function; pass a function, and name="
            )
        if name == "<lambda>" and name in self.tools and not has_the_same_code(self[name].function, function):
            name = f"<lambda> in line {function.__code__.co_firstlineno}"
        policy, place = self._policy(name, upstream or PYTHON, policy)
        is_read = isinstance(policy, ReadPolicy)
        with located(name):
            _check_kind(function, is_read)
            if name in self.tools:
                self._check_replacing(self.tools[name], function, is_named)
        signature = Signature(function, name, getattr(policy, "pass_id_as", None))
        details: dict[str, Any] = {
            "version": version_of(function),
            "description": inspect.getdoc(function) or "",
            "code": function,
        }
        home = self.home_of(function, is_read)
        if is_read:
            home = self._home_of_read(function, home, policy, self.tools.get(name))
        with located(*place):
            return self._add(
                name, function, signature, policy, upstream or PYTHON, dialect=dialect, home=home, **details
            )

    def add_remote(
        self,
        name: str,
        function: Callable[[dict[str, Any]], Any],
        *,
        upstream: str,
        schema: Mapping[str, Any] | None,
        version: str,
        description: str = "",
        home: str = "",
        policy: Policy | None = None,
        dialect: Dialect = _PLAIN,
        code: Any = None,
    ) -> Tool[Any]:
        """A tool whose function takes its arguments as one dict. Without a schema, it takes any names."""
        policy, place = self._policy(name, upstream, policy)
        details = {"version": version, "description": description, "schema": schema, "dialect": dialect}
        with located(*place):
            return self._add(
                name, function, Parameters(schema), policy, upstream, home=home, code=code, **details
            )

    def remove(self, name: str) -> None:
        self.tools.pop(name, None)

    def check(self) -> None:
        """Once every tool is added: raise `ConfigError` if a write names a tool that is not there."""
        for tool in self.tools.values():
            if isinstance(tool, WriteTool):
                with located(self.config.path):
                    self._check_relations(tool, even_missing=True)

    def home_of(self, function: Callable[..., Any], is_read: bool) -> str:
        """The default store is found by name alone, so unrelated programs can meet in it."""
        if self.config.store:
            return ""
        if not is_read:
            return os.path.realpath(file_of(function))
        main = sys.modules.get("__mp_main__") or sys.modules.get("__main__")  # the first, while being spawned
        program = getattr(main, "__file__", None) or ""
        return repr([os.path.realpath(path) for path in (file_of(function), program, self.config.folder)])

    def _home_of_read(self, function: Any, home: str, policy: Policy, before: Tool[Any] | None) -> str:
        """Two functions may differ only in a handle that they close over: here, or in another run."""
        if (
            before
            and has_the_same_code(before.function, function)
            and carries_the_same(before.function, function)
        ):
            return before.home
        is_apart = before or (home and not policy.version and closes_over_handle(function))
        return home + random_token() if is_apart else home

    def _check_replacing(self, tool: Tool[Any], function: Callable[..., Any], is_named: bool) -> None:
        """A function may be defined again. What must not happen is that a name leads to the wrong one."""
        if not is_named and _origin_of(tool.function) != _origin_of(function):
            raise ConfigError(f"{_origin_of(tool.function)} has this name already; give one of them a name=")
        writes = [each.policy for each in self.tools.values() if isinstance(each, WriteTool)]
        is_related = any(name == tool.name for policy in writes for _, name, _ in _relations(policy))
        is_recalled = isinstance(tool, WriteTool) and (tool.policy.reconcile or tool.policy.undo)
        is_twin = has_the_same_code(tool.function, function) and not carries_the_same(tool.function, function)
        if is_twin and (is_related or is_recalled):
            raise ConfigError(
                "is being made again around other values, but receipts, reconcile and undo find a tool by "
                "its name; define it once, and take what differs from current_caller() or an inject argument"
            )

    def _policy(self, name: str, upstream: str, given: Policy | None) -> tuple[Policy, tuple[object, ...]]:
        """The policy, and where to look for a mistake in it."""
        if given is None and (rule := self.config.rule_for(name, upstream)):
            return rule.policy, (self.config.path, rule.key)
        return given or Undeclared(), (name,)

    def _add(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Parameters,
        policy: Policy,
        upstream: str,
        **details: Any,
    ) -> Tool[Any]:
        kind: Any = ReadTool if isinstance(policy, ReadPolicy) else WriteTool
        details |= {"limits": self.config.limits, "counts": self.counters.of(name)}
        details["tallies"] = self.counters.tallies_of(name)
        self.counters.count_by(policy.permissions)
        tool: Tool[Any] = kind(name, function, parameters, policy, self.upstream(upstream), **details)
        if isinstance(tool, WriteTool):
            self._check_relations(tool, even_missing=False)
        self.tools[name] = tool
        self._arrange_receipts(tool)
        return tool

    def _arrange_receipts(self, added: Tool[Any]) -> None:
        """The file's writes count too, since a process may run a read without ever adding them."""
        writes = {added.name: added.policy}
        if isinstance(added, ReadTool):
            writes = {tool.name: tool.policy for tool in self.tools.values()}
            writes |= {rule.key: rule.policy for rule in self.config.rules()}
        for write, policy in writes.items():
            for name in policy.receipt_from if isinstance(policy, WritePolicy) else ():
                if isinstance(read := self.tools.get(name), ReadTool):
                    read.give_receipts(write, policy.receipt_ttl)

    def _check_relations(self, tool: WriteTool, even_missing: bool) -> None:
        for field, name, binding in _relations(tool.policy):
            if even_missing or name in self.tools:
                related(tool, field, name, binding, self.tools)


def _relations(policy: WritePolicy) -> Iterator[tuple[str, str, Binding | None]]:
    """The field, name and binding of each tool that a write's policy names."""
    for name, binding in policy.receipt_from.items():
        yield "receipt_from", name, binding
    for field, check in (("reconcile", policy.reconcile), ("confirm", policy.confirm)):
        if isinstance(check, Probe):
            yield field, check.read, check.arguments
    if policy.undo:
        yield "undo", policy.undo.write, policy.undo.arguments


def _check_kind(function: Callable[..., Any], is_read: bool) -> None:
    if not is_read and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise ConfigError("a generator would make its changes after the write had ended; return a list")
    if is_async(inspect.unwrap(function)) and not is_async(function):
        raise ConfigError(
            "a plain def wraps this async function, so there is no telling whether it will be awaited; "
            "put freshcall's decorator beneath that one, or on a def of your own that calls it"
        )


def _origin_of(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
