"""MCP on both sides: a front that serves a gateway's tools, and links to the upstreams behind it.

Importing this package does not load the MCP SDK, so that `freshcall call` can answer a hit without it.
"""
