"""The gateway over HTTP: MCP, REST and authentication."""

from freshcall.server.app import App

__all__ = ["App"]
