"""Gathers what the rules judge. It lists the upstreams' tools, and calls none."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from freshcall.checklist import shapes
from freshcall.checklist.shapes import Shape
from freshcall.core.errors import StoreDown
from freshcall.core.parameters import Signature
from freshcall.core.policy import Policy, ReadPolicy
from freshcall.engine.rollout import demotion_key
from freshcall.engine.steps import Ask, Flow
from freshcall.engine.tool import ReadTool, Tool
from freshcall.feeds import Feeds, configured_feeds
from freshcall.gateway.config import Config
from freshcall.gateway.facade import Gateway
from freshcall.gateway.toolbox import PYTHON


class Surveyed(Struct, kw_only=True):
    """A tool; or a rule of the config that stands in for tools which are not at hand."""

    name: str
    upstream: str
    policy: Policy
    arguments: Shape = {}
    results: list[Shape] = []
    """As declared, and as recorded."""
    annotations: Mapping[str, Any] = {}

    @property
    def is_cached(self) -> bool:
        """Shadow mode counts: it stores results, and is on its way to being on."""
        return isinstance(self.policy, ReadPolicy) and self.policy.ttl > 0 and self.policy.mode != "off"


class StoreFacts(Struct, frozen=True):
    down: str | None = None
    weakness: str | None = None
    counts: Mapping[str, Mapping[str, float]] = {}
    demoted: frozenset[str] = frozenset()


class Survey(Struct, frozen=True):
    config: Config
    tools: list[Surveyed]
    silent_upstreams: Mapping[str, str]
    """Why each did not list its tools."""
    feeds: Mapping[str, list[str]]
    """The tags that each may stamp."""
    store: StoreFacts


def survey(gateway: Gateway, offline: bool = False) -> Survey:
    """Raises `ConfigError` for whatever would stop the gateway from starting."""
    config = gateway.config
    feeds = {
        feed.name: list(getattr(feed, "tags", None) or feed.scope or ["*"])
        for feed in configured_feeds(config)
    }
    own_tools = Feeds.from_config(gateway).tools
    remote = {name for name, upstream in config.upstreams.items() if upstream.command or upstream.url}
    definitions, silent = _list_upstreams(gateway) if remote and not offline else ({}, {})
    tools = [
        _surveyed(tool, definitions.get(name, {}))
        for name, tool in gateway.toolbox.tools.items()
        if name not in own_tools
    ]
    if not remote:
        gateway.toolbox.check()
    tools += _unmet_rules(config, tools, listed=set() if offline else remote - silent.keys())
    if recording := gateway.telemetry.get("record"):
        recorded = shapes.of_recording(recording)
        for tool in tools:
            tool.results.append(recorded.get(tool.name, {}))
    return Survey(config, tools, silent, feeds, gateway.run(_store_facts(gateway)))


def _list_upstreams(gateway: Gateway) -> tuple[dict[str, Any], dict[str, str]]:
    """Through the proxy's own catalog, so that its checks at start are made too."""
    from freshcall.mcp import loop
    from freshcall.mcp.catalog import Catalog
    from freshcall.mcp.errors import UpstreamError

    catalog, problem = Catalog(gateway), "it did not list its tools"

    async def look() -> None:
        async with catalog.running():
            pass

    try:
        loop.run(look())
    except UpstreamError as error:
        problem = str(error)
    definitions = {
        name: each for listing in catalog.listings.values() for name, each in listing.tools.items()
    }
    return definitions, {each.name: problem for each in catalog.upstreams if each not in catalog.listings}


def _surveyed(tool: Tool[Any], definition: Mapping[str, Any]) -> Surveyed:
    if isinstance(tool.parameters, Signature):
        hints = shapes.type_hints(tool.function)
        arguments = {name: shapes.of_type(hints.get(name)) for name in tool.parameters.names}
        result = shapes.of_type(hints.get("return"))
    else:
        arguments, result = shapes.of_schema(tool.schema), shapes.of_schema(definition.get("outputSchema"))
        result = result["result"] if result.keys() == {"result"} else result  # the Python SDKs' wrapper
    annotations = definition.get("annotations")
    return Surveyed(
        name=tool.name,
        upstream=tool.upstream.name,
        policy=tool.policy,
        arguments={name: shape for name, shape in arguments.items() if name not in tool.hidden},
        results=[result],
        annotations=annotations if isinstance(annotations, Mapping) else {},
    )


def _unmet_rules(config: Config, tools: list[Surveyed], listed: set[str]) -> Iterator[Surveyed]:
    met = {rule.key for tool in tools if (rule := config.rule_for(tool.name, tool.upstream))}
    tables = [(PYTHON, "", config.tools)]
    tables += [
        (name, each.prefix, each.tools) for name, each in config.upstreams.items() if name not in listed
    ]
    for upstream, prefix, rules in tables:
        for name, rule in rules.items():
            if rule.key not in met:
                yield Surveyed(name=prefix + name, upstream=upstream, policy=rule.policy)


def _store_facts(gateway: Gateway) -> Flow[StoreFacts]:
    engine = gateway.engine
    reads = [
        tool for tool in gateway.toolbox.tools.values() if isinstance(tool, ReadTool) and tool.policy.verify
    ]
    try:
        yield Ask(engine.link.store.catch_up, (engine.link.view.cursor,))
        weakness = yield Ask(engine.link.store.weakness)
        counts = yield from engine.counters.stored(engine.link)
        rows = yield from engine.records.read([demotion_key(engine.records, tool) for tool in reads])
    except StoreDown as error:
        return StoreFacts(down=str(error))
    demoted = frozenset(tool.name for tool, row in zip(reads, rows, strict=True) if row)
    return StoreFacts(None, weakness, counts, demoted)
