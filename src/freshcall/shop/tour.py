"""The demo: two users reach the shop, each through a real proxy. What it prints is what came back."""

import asyncio
import sys
import time
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import Client, StdioServerParameters
from mcp_types import CallToolResult, TextContent
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

_COLOURS = {"hit": "green", "replayed": "green", "miss": "yellow", "executed": "cyan", "refused": "red"}

console = Console(highlight=False, markup=False)


class Shopper:
    def __init__(self, name: str, client: Client) -> None:
        self.name = name
        self.client = client
        self.seconds = 0.0
        self.details: dict[str, Any] = {}

    async def call(self, tool: str, remark: str, operation_id: str | None = None, **arguments: Any) -> Any:
        """Prints one line. `remark` may name the fields of the order that came back."""
        meta: Any = {"freshcall/operation_id": operation_id} if operation_id else None
        began = time.perf_counter()
        result = await self.client.call_tool(tool, {"order_id": "A1", **arguments}, meta=meta)
        self.seconds = time.perf_counter() - began
        self.details = (result.meta or {}).get("freshcall/result", {})
        refused = "freshcall/refusal" in (result.meta or {})
        if result.is_error and not refused:
            sys.exit(f"freshcall: the demo failed at {tool}: {_text(result)}")
        status = "refused" if refused else self.details["status"]
        console.print(
            Text.assemble(
                f"  {self.name}  {tool:<15}",
                (f"{status:<9}", f"bold {_COLOURS.get(status, '')}"),
                f"{self.seconds * 1000:4.0f} ms  ",
                (remark.format_map(result.structured_content or {}), "dim"),
            )
        )
        return result


async def _tour(ann: Shopper, bob: Shopper) -> None:
    _heading("A read is reused, but only for the user who made it")
    await ann.call("get_order", "to {address}")
    await ann.call("get_order", "the shop is not asked")
    hits = [ann.seconds]
    await bob.call("get_order", "a second user gets no hit")

    _heading("A write outdates the reads that it affects")
    await ann.call("change_address", "to {address}", address="3 Oak Road")
    await ann.call("get_order", "the fresh read: to {address}")
    miss = ann.seconds

    _heading("A write runs once, however often it is sent")
    await ann.call("refund", "refunded so far: ${refunded}", "refund-1", amount=10)
    await ann.call("refund", "the same operation ID again", "refund-1", amount=10)
    await ann.call("get_order", "the shop has refunded ${refunded}")

    _heading("No action on an outdated read")
    await ann.call("get_order", "status: {status}, with a receipt")
    receipt = ann.details["receipt"]
    hits.append(ann.seconds)
    await bob.call("ship_order", "meanwhile it is {status}")
    refusal = await ann.call("cancel_order", "the model is told:", receipt=receipt)
    console.print(Padding(" ".join(_text(refusal).split()), (0, 0, 0, 7), expand=False))

    saved = sum(miss - hit for hit in hits)
    console.print(f"\nTime saved by the two hits: {saved * 1000:.0f} ms. The shop's delay is simulated.")
    console.print("Try it on a server of your own: freshcall proxy --ttl 60 -- COMMAND...")


async def _visit_shop(folder: Path) -> None:
    config = folder / "freshcall.toml"
    config.write_bytes(files("freshcall.shop").joinpath("freshcall.toml").read_bytes())

    def client_for(user: str) -> Client:
        arguments = ["-m", "freshcall", "proxy", "--config", str(config)]
        env = {"SHOP_USER": user, "SHOP_PYTHON": sys.executable}
        return Client(StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=folder))

    console.print(
        "Starting a small shop (an MCP server) behind `freshcall proxy`, for two users...", style="dim"
    )
    async with client_for("ann") as ann, client_for("bob") as bob:
        # As a host does, and so that no call's time includes the listing.
        await asyncio.gather(ann.list_tools(), bob.list_tools())
        await _tour(Shopper("ann", ann), Shopper("bob", bob))


def run() -> None:
    with TemporaryDirectory(prefix="freshcall-demo-") as folder:
        asyncio.run(_visit_shop(Path(folder)))


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
