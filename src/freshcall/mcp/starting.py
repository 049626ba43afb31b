"""Opens a connection. However that fails, no call has been sent, and the error says so."""

from contextlib import suppress

from mcp.shared.exceptions import MCPError

from freshcall.core.outcomes import DID_NOTHING, Outcome
from freshcall.mcp.backchannel import Backchannel
from freshcall.mcp.connection import START_TIMEOUT, Connection
from freshcall.mcp.errors import UpstreamError, UpstreamLost, UpstreamStatus, UpstreamUnreachable
from freshcall.mcp.route import Route
from freshcall.mcp.upstream import Upstream


async def start(upstream: Upstream, route: Route, back: Backchannel) -> Connection:
    """Prefers the client's own revision, in which nothing needs translating."""

    async def attempt(*, modern_first: bool) -> Connection:
        connection = Connection(upstream, back.answer, back.hear)
        await connection.open(back.client.capabilities, route, modern_first=modern_first)
        return connection

    try:
        if back.client.modern:
            # Some 2025 servers exit when the first message is not the handshake.
            with suppress(UpstreamLost):
                return await attempt(modern_first=True)
        return await attempt(modern_first=False)
    except (OSError, ValueError, MCPError, UpstreamError) as error:
        if isinstance(error, UpstreamError) and error.outcome in DID_NOTHING - {Outcome.REJECTED}:
            raise
        raise UpstreamUnreachable(upstream.name, _why(upstream, error)) from error


def _why(upstream: Upstream, error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"it did not answer within {START_TIMEOUT:.0f} s"
    if isinstance(error, UpstreamStatus):
        advice = "; its URL must be that of a Streamable HTTP endpoint, often /mcp" * (
            error.status_code < 500
        )
        return f"it answered the MCP handshake with HTTP status {error.status_code}{advice}"
    if isinstance(error, UpstreamLost):
        return "it closed the connection before it answered; its own output may say why"
    if isinstance(error, MCPError):
        return f"it refused the MCP handshake ({error})"
    if isinstance(error, OSError) and upstream.config.command:
        return (
            f"{upstream.config.command[0]!r} could not be started in {upstream.config.cwd} ({error.strerror})"
        )
    return f"it could not be started ({error})"
