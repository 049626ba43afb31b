"""What a read watches and what a change stamps.

Tags, families, tenants, users, tools, versions and upstreams all reduce to *marks*. A read is outdated by
a change exactly when the two have a mark in common, so nothing else ever matches a pattern.

Wildcards work on either side by the same trick. A member watches itself and `*`, and stamps itself and
`?`. The whole family watches `?`, and stamps `*` and `?`. Tenants nest the same way around that.
"""

from collections.abc import Collection, Iterable

from freshcall.core.tags import EVERY_TAG, normal

Mark = tuple[str, ...]
"""In the clear. It is hashed before it leaves the process."""

EVERYTHING: Mark = ("everything",)
_WHOLE, _SOME, _NONE = "*", "?", "-"
_UNTAGGED: Mark = ("untagged",)


def _watch(tenant: str | None, *names: Mark) -> set[Mark]:
    scopes = [_SOME] if tenant is None else [f"={tenant}", _WHOLE]
    return {(scope, *name) for scope in scopes for name in names}


def _stamp(tenant: str | None, *names: Mark) -> set[Mark]:
    scopes = [_WHOLE if tenant is None else f"={tenant}", _SOME]
    return {(scope, *name) for scope in scopes for name in names}


def watched_by_caller(tenant: str, user: str) -> set[Mark]:
    return {("tenant", tenant), ("user", user, tenant), ("user", user)}


def watched_by_tool(tenant: str | None, tool: str, versions: Iterable[str]) -> set[Mark]:
    """`tenant` is None for a public read, here and below."""
    names: list[Mark] = [("tool", tool)]
    for version in versions:
        names += [("version", version), ("version", version, tool)]
    return _watch(tenant, *names) | {EVERYTHING}


def watched_by_tags(tenant: str | None, upstream: str, tags: Collection[str] | None) -> set[Mark]:
    """Without tags (None), a read depends on every write to its upstream."""
    if tags is None:
        return _watch(tenant, ("upstream", upstream, _SOME), _UNTAGGED)
    names: list[Mark] = [] if tags else [("upstream", upstream, _NONE)]
    for tag in tags:
        family, _, member = tag.partition(":")
        names += [("upstream", upstream, _WHOLE), ("tags", _SOME if tag == EVERY_TAG else _WHOLE)]
        if member == "*":
            names.append(("family", family, _SOME))
        elif member:
            names += [("tag", tag), ("family", family, _WHOLE)]
    return _watch(tenant, *names)


def stamped_by_tags(tenant: str | None, tags: Iterable[str]) -> set[Mark]:
    """`tenant` is None for a change in every tenant, here and below."""
    names: list[Mark] = []
    for tag in map(normal, tags):
        family, _, member = tag.partition(":")
        names.append(("tags", _SOME))
        if tag == EVERY_TAG:
            names.append(("tags", _WHOLE))
        else:
            names += [
                ("family", family, _SOME),
                ("family", family, _WHOLE) if member == "*" else ("tag", tag),
            ]
    return _stamp(tenant, *names)


def stamped_by_write(tenant: str | None, upstream: str, tags: set[str] | None) -> set[Mark]:
    """Without tags (None), a write changes every read of its upstream."""
    if tags is None:
        return _stamp(tenant, ("upstream", upstream, _WHOLE), ("upstream", upstream, _SOME))
    return _stamp(tenant, ("upstream", upstream, _SOME)) | stamped_by_tags(tenant, tags) if tags else set()


def stamped_for_untagged(tenant: str | None) -> set[Mark]:
    """Reads that name no tags, and so may depend on any."""
    return _stamp(tenant, _UNTAGGED)


def stamped_by_purge(
    tenant: str | None = None,
    user: str | None = None,
    tool: str | None = None,
    version: str | None = None,
    upstream: str | None = None,
    tags: Iterable[str] = (),
) -> set[Mark]:
    """`tenant` limits the rest, and `tool` limits `version`. Otherwise each selector acts by itself."""
    marks = stamped_by_tags(tenant, tags)
    if upstream is not None:
        marks |= stamped_by_write(tenant, upstream, None) | _stamp(tenant, ("upstream", upstream, _NONE))
    if user is not None:
        marks.add(("user", user) if tenant is None else ("user", user, tenant))
    if version is not None:
        marks |= _stamp(tenant, ("version", version) if tool is None else ("version", version, tool))
    elif tool is not None:
        marks |= _stamp(tenant, ("tool", tool))
    return marks or {EVERYTHING if tenant is None else ("tenant", tenant)}
