"""Everything but tools passes through uncached: resources, prompts, completions, logs and subscriptions."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import suppress

import mcp_types as types
from mcp.shared.exceptions import MCPError

from freshcall.mcp.catalog import Catalog
from freshcall.mcp.errors import UpstreamError
from freshcall.mcp.link import Link
from freshcall.mcp.visit import Visit
from freshcall.mcp.wire import UNCACHEABLE, Json, with_meta

LISTS = {
    "prompts/list": ("prompts", "prompts"),
    "resources/list": ("resources", "resources"),
    "resources/templates/list": ("resources", "resourceTemplates"),
}
"""For each method, the capability that it needs and the field that holds its items."""


class Relay:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def list_page(self, visit: Visit) -> Json:
        """The upstreams' pages in turn. A cursor holds an upstream's place and its own cursor."""
        method = visit.context.method
        capability, field = LISTS[method]
        links = self._offering(capability, visit)
        position = re.fullmatch(r"(\d{1,6}):(.*)", _params(visit).get("cursor") or "0:", re.DOTALL)
        if position is None:
            raise MCPError(types.INVALID_PARAMS, "This cursor was not issued by this server.")
        cursor, items = position[2], []
        for place, link in list(enumerate(links))[int(position[1]) :]:
            try:
                page = await link.request(method, {"cursor": cursor} if cursor else {})
            except (MCPError, UpstreamError):
                # One upstream that is down, or has no templates, does not hide the others' lists.
                if len(links) == 1 or cursor:
                    raise
                page = {}
            prefix = link.upstream.config.prefix if field == "prompts" else ""
            items += [{**item, "name": prefix + item["name"]} for item in page.get(field, [])]
            if page.get("nextCursor"):
                return {**UNCACHEABLE, field: items, "nextCursor": f"{place}:{page['nextCursor']}"}
            cursor = ""
        return {**UNCACHEABLE, field: items}

    async def get_prompt(self, visit: Visit) -> Json:
        link, name = await self._prompt_owner(_params(visit)["name"], visit)
        return await link.request("prompts/get", {**_params(visit), "name": name}, visit)

    async def read_resource(self, visit: Visit) -> Json:
        *others, last = await self.resource_owners(_params(visit)["uri"], visit)
        for link in others:
            with suppress(MCPError, UpstreamError):
                return await link.request("resources/read", _params(visit), visit) | UNCACHEABLE
        return await last.request("resources/read", _params(visit), visit) | UNCACHEABLE

    async def complete(self, visit: Visit) -> Json:
        reference = _params(visit)["ref"]
        if reference["type"] == "ref/prompt":
            link, name = await self._prompt_owner(reference["name"], visit)
            reference = {**reference, "name": name}
        else:
            link = (await self.resource_owners(reference["uri"], visit))[0]
        if link not in self._offering("completions", visit):
            return {"completion": {"values": []}}
        return await link.request("completion/complete", {**_params(visit), "ref": reference}, visit)

    async def set_log_level(self, visit: Visit) -> Json:
        level = visit.client.log_level = _params(visit)["level"]
        for link in self._offering("logging", visit):
            if link.client is visit.client and not (await link.connect()).modern:
                await link.request("logging/setLevel", {"level": level})
        return {}

    async def resource_owners(self, uri: str, visit: Visit) -> list[Link]:
        """The upstream that lists the resource or a template for it; failing that, all with resources."""
        links = self._offering("resources", visit)
        if not links:
            raise MCPError(types.INVALID_PARAMS, f"Unknown resource: {uri}")
        if len(links) > 1:
            async for link, resource in _listed(links, "resources/list"):
                if resource["uri"] == uri:
                    return [link]
            templates = [each async for each in _listed(links, "resources/templates/list")]
            fitting = [
                link for link, template in templates if uri.startswith(template["uriTemplate"].split("{")[0])
            ]
            return list(dict.fromkeys(fitting)) or links
        return links

    async def _prompt_owner(self, name: str, visit: Visit) -> tuple[Link, str]:
        links = [
            link for link in self._offering("prompts", visit) if name.startswith(link.upstream.config.prefix)
        ]
        if len(links) > 1:
            listed = _listed(links, "prompts/list")
            links = [
                link async for link, prompt in listed if link.upstream.config.prefix + prompt["name"] == name
            ]
        if not links:
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {name}")
        return links[0], name.removeprefix(links[0].upstream.config.prefix)

    def _offering(self, capability: str, visit: Visit) -> list[Link]:
        return [
            self._catalog.links.to(upstream, visit.caller, visit.client)
            for upstream in self._catalog.offering(capability)
            if self._catalog.is_open_to(visit.caller, upstream)
        ]


def _params(visit: Visit) -> Json:
    return with_meta(visit.params, visit.meta)


async def _listed(links: list[Link], method: str) -> AsyncIterator[tuple[Link, Json]]:
    for link in links:
        with suppress(MCPError, UpstreamError):
            for item in await link.list_all(method, LISTS[method][1]):
                yield link, item
