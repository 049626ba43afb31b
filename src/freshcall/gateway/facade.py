"""The `Gateway`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, Unpack
from weakref import WeakSet

from msgspec.structs import replace

from freshcall.core import marks
from freshcall.core.caller import Caller, identifier
from freshcall.core.clock import Clock
from freshcall.core.errors import ConfigError, StoreDown, StoreUnavailable
from freshcall.core.limits import Limits
from freshcall.core.policy import Hook, Policy, ReadPolicy, WritePolicy
from freshcall.core.policy_fields import as_count, as_texts, build_policy, imported, one_of, positive_seconds
from freshcall.core.quantities import Duration
from freshcall.core.result import Result
from freshcall.engine import purging, rollout
from freshcall.engine.call import Authorize
from freshcall.engine.engine import Engine
from freshcall.engine.ports import Store
from freshcall.engine.steps import Flow
from freshcall.engine.tool import ReadTool
from freshcall.gateway.conduit import Conduit
from freshcall.gateway.config import Config, located
from freshcall.gateway.config_file import load_config
from freshcall.gateway.decorated import Decorator, Receipts, decorated, options_from
from freshcall.gateway.driver import drive
from freshcall.gateway.fields import Names, ReadFields, WriteFields
from freshcall.gateway.operations import Operations
from freshcall.gateway.runtime import Runtime
from freshcall.gateway.toolbox import Toolbox
from freshcall.stores import default_url, open_stores
from freshcall.telemetry.settings import (
    Settings,
    TelemetryFields,
    erase_observed,
    observers_for,
    parse_settings,
)

T = TypeVar("T")


class Gateway(Conduit):
    """Stands between callers and their tools.

    Gateways with the same name and store share entries, stamps and operations, in any process.
    """

    everyone: ClassVar["WeakSet[Gateway]"] = WeakSet()
    stand_in: ClassVar[Callable[[Config], tuple[Store, Clock]] | None] = None
    """While `freshcall.testing.isolated` is active, where new gateways get their store and clock."""

    def __init__(
        self,
        name: str,
        store: str | Store | None = None,
        *,
        ledger: str | Store | None = None,
        caller: Caller | None = None,
        authorize: Authorize | None = None,
        secret: str | None = None,
        retention: Duration | None = None,
        limits: Limits | None = None,
        clock: Clock | None = None,
        config: Config | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise ConfigError('a gateway needs a name, as in Gateway("shop")')
        config = config or Config(name=name)
        store, ledger = store or config.store, ledger or config.ledger
        self.config = replace(
            config,
            name=name,
            store=store if isinstance(store, str | None) else "given",
            caller=caller or config.caller,
            secret=secret or config.secret or os.environ.get("FRESHCALL_SECRET") or None,
            retention=config.retention if retention is None else positive_seconds(retention),
            limits=limits or config.limits,
        )
        self.name = name
        self.toolbox = Toolbox(self.config)
        self._authorize = authorize
        with located("telemetry"):
            self.telemetry: Settings = parse_settings(config.sections.get("telemetry", {}), config.folder)
        if Gateway.stand_in:
            self.connect(*Gateway.stand_in(self.config))
        else:
            clock = clock or Clock()
            opened = open_stores(store or default_url(name), ledger, name, clock, self.config.limits)
            self.connect(opened, clock)
        Gateway.everyone.add(self)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | Config, **overrides: Any) -> Self:
        """`overrides` are the constructor's arguments."""
        config = path if isinstance(path, Config) else load_config(path)
        with located(config.path):
            gateway = cls(overrides.pop("name", config.name), config=config, **overrides)
        # A command passes a Config, and sees to the feeds itself.
        if config is not path and config.sections.get("feeds") and not Gateway.stand_in:
            imported("freshcall.feeds.group:hold_unfollowed")(gateway)
        return gateway

    def read(
        self, *, name: str | None = None, upstream: str | None = None, **policy: Unpack[ReadFields]
    ) -> Decorator:
        """Declare a function that changes nothing, so that its results may be reused for `ttl`."""
        return self._decorator(ReadPolicy, policy, name, upstream)

    def write(
        self, *, name: str | None = None, upstream: str | None = None, **policy: Unpack[WriteFields]
    ) -> Decorator:
        """Declare a function that changes data, so that it outdates the reads that it affects."""
        return self._decorator(WritePolicy, policy, name, upstream)

    def add(self, function: Callable[..., T], name: str | None = None, upstream: str | None = None) -> Any:
        """Give a function the config file's policy. Without one it counts as changing data."""
        return decorated(self, self.toolbox.add_function(function, name, upstream))

    def upstream(
        self, name: str = "python", *, max_concurrency: int | None = None, timeout: Duration | None = None
    ) -> None:
        """Set an upstream's limit on calls in flight, and the default timeout of its tools."""
        upstream = self.toolbox.upstream(name)
        with located(f"upstream {name}"):
            upstream.max_concurrency = (
                upstream.max_concurrency if max_concurrency is None else as_count(max_concurrency)
            )
            upstream.timeout = upstream.timeout if timeout is None else positive_seconds(timeout)

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        receipt: Receipts = None,
        operation_id: str | None = None,
        fresh: bool = False,
        approver: Hook | None = None,
        variant: str = "",
    ) -> Result[Any]:
        """`approver` is asked for a write with `approve=True`. `variant` adds to a read's key."""
        options = options_from(receipt, operation_id, fresh, approver, variant)
        return self.perform(self.begin(tool, arguments, caller, options))

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        receipt: Receipts = None,
        operation_id: str | None = None,
        fresh: bool = False,
        approver: Hook | None = None,
        variant: str = "",
    ) -> Result[Any]:
        options = options_from(receipt, operation_id, fresh, approver, variant)
        return await self.aperform(self.begin(tool, arguments, caller, options))

    def invalidate(
        self,
        *,
        tenant: str | None = None,
        user: str | None = None,
        tool: str | None = None,
        version: str | int | None = None,
        tag: Names | None = None,
        upstream: str | None = None,
        erase: bool = False,
    ) -> None:
        """Outdate what matches, in every process, before returning. With no selector: everything.

        `erase` also deletes what is stored about `user`.
        """
        selectors = {"tenant": tenant, "user": user, "tool": tool, "version": version, "upstream": upstream}
        self.run(self.invalidation(tag=tag, erase=erase, **selectors))

    def invalidation(self, *, tag: Names | None = None, erase: bool = False, **selectors: Any) -> Flow[None]:
        """`invalidate` as a flow, for async code: `await gateway.arun(gateway.invalidation(...))`."""
        chosen = {name: identifier(value) for name, value in selectors.items() if value is not None}
        tags = [] if tag is None else as_texts(tag)
        if "" in chosen.values() or "" in map(str.strip, tags):
            raise ConfigError("a selector is empty; leave it out to select all")
        if erase and "user" not in chosen:
            raise ConfigError("erasing needs a user")
        if tag is not None and not tags:
            return
        desk, stamped = self.engine.desk, marks.stamped_by_purge(tags=tags, **chosen)
        if tags:
            stamped |= marks.stamped_for_untagged(chosen.get("tenant"))
        try:
            yield from purging.stamp(desk, stamped, "invalidate")
            if erase:
                yield from purging.erase(desk, chosen["user"], chosen.get("tenant"))
                yield from erase_observed(self.engine, chosen["user"], chosen.get("tenant"))
        except StoreDown as error:
            raise StoreUnavailable(
                f"The store is down ({error}), so this may not have taken effect."
            ) from None
        self.toolbox.counters.of(chosen.get("tool", "invalidate"))["invalidate"] += 1

    def cancel_session(self, caller: Caller) -> None:
        """Refuse the session's writes from now on, in every process. Those already sent are seen through."""
        if not caller.session:
            raise ConfigError("this caller has no session to cancel")
        self.run(purging.cancel_session(self.engine.desk, caller))

    @property
    def operations(self) -> Operations:
        return Operations(self)

    def stats(self) -> dict[str, dict[str, float]]:
        """The counters of every process on the store, by tool."""
        return self.run(self.toolbox.counters.stored(self.engine.link))

    def observe(self, **settings: Unpack[TelemetryFields]) -> None:
        """Switch spans or recording on or off. The fields are those of the `[telemetry]` table."""
        telemetry = self.telemetry | parse_settings(settings, Path.cwd())
        self.engine.observers = observers_for(self.engine, telemetry)
        self.telemetry = telemetry

    def report_correction(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, caller: Caller | None = None
    ) -> None:
        """Count that a user corrected an answer from `tool`. With arguments, also outdate that entry."""
        self.run(self.correction(tool, arguments, caller=caller))

    def correction(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, caller: Caller | None = None
    ) -> Flow[None]:
        """`report_correction` as a flow, for async code."""
        found = self.toolbox[tool]
        found.counts["correction"] += 1
        if arguments is not None and isinstance(found, ReadTool):
            call = self.begin(tool, dict.fromkeys(found.hidden) | dict(arguments), caller)
            yield from rollout.correct(self.engine.desk, call)

    def close(self) -> None:
        """Happens by itself at exit. The gateway can still be used afterwards."""
        self.runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def connect(self, store: Store, clock: Clock) -> None:
        """Start over on this store, with the same tools."""
        config, toolbox = self.config, self.toolbox
        with located("FRESHCALL_MODE"):
            mode = one_of("on", "shadow", "off")(os.environ.get("FRESHCALL_MODE") or "on")
        if store.is_remote and not config.secret:
            raise ConfigError(
                "a network store needs a secret to hash keys with; give every process the same secret= or "
                "FRESHCALL_SECRET, such as the output of `openssl rand -hex 32`"
            )
        engine = Engine(
            self.name,
            store,
            clock,
            toolbox.tools,
            toolbox.counters,
            limits=config.limits,
            caller=config.caller,
            authorize=self._authorize,
            secret=config.secret,
            mode=mode,
            retention=config.retention,
        )
        with located("telemetry"):  # a test's calls stay out of the recording
            engine.observers = observers_for(
                engine, self.telemetry | {"record": None} if Gateway.stand_in else self.telemetry
            )
        drive(engine.open(config.replaces_secret), clock)
        self.engine, self.runtime = engine, Runtime(engine)

    def _decorator(
        self, kind: type[Policy], fields: Mapping[str, Any], name: str | None, upstream: str | None
    ) -> Decorator:
        with located(name):
            policy = build_policy(kind, fields)

        def decorate(function: Callable[..., Any]) -> Any:
            return decorated(self, self.toolbox.add_function(function, name, upstream, policy))

        return decorate
