"""`--ttl`: the user's word that a server's read-only marks may be believed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from freshcall.core.policy import ReadPolicy
from freshcall.mcp.wire import Json


def hint(definition: Json, name: str) -> object:
    return (definition.get("annotations") or {}).get(name)


class OptIn(Struct, frozen=True):
    ttl: float
    local_tools: Sequence[str] = ()
    """Globs for the tools on local data that may be reused all the same."""

    def __call__(self, definition: Json) -> ReadPolicy | None:
        if hint(definition, "readOnlyHint") is not True:
            return None
        # Local files change behind the proxy's back, and an agent would then overwrite a person's edit.
        is_local = hint(definition, "openWorldHint") is False
        is_named = any(fnmatchcase(definition["name"], glob) for glob in self.local_tools)
        return ReadPolicy(ttl=self.ttl if is_named or not is_local else 0)

    def report(self, definitions: Sequence[Json]) -> list[str]:
        policies = {definition["name"]: self(definition) for definition in definitions}
        reused = sorted(name for name, policy in policies.items() if policy and policy.ttl)
        local = sorted(name for name, policy in policies.items() if policy and not policy.ttl)
        lines = [f"Reusing results for {self.ttl:g} s: {', '.join(reused) or 'no tools'}."]
        if local:
            lines.append(f"Not reused, as local data can change unseen (see --tool): {', '.join(local)}.")
        if not (reused or local):
            lines.append("The server marks no tool read-only. Declare its reads in a config file.")
        for glob in self.local_tools:
            if not any(fnmatchcase(name, glob) for name in reused):
                lines.append(f"--tool {glob!r} names no tool that the server marks read-only.")
        return lines
