"""The `freshcall` command: one small module a command."""
