"""The small shop behind `freshcall demo`: an ordinary MCP server that knows nothing of freshcall."""
