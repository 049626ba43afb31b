"""The Lua scripts, put together from the parts in `lua/`.

None is flagged `no-writes`, so a replica refuses them all. Most may run when Redis is full, because
stamps, and the outcome of a write that has run, must always get through.
"""

from hashlib import sha1
from importlib.resources import files

from freshcall.engine.ports import MOST_STAMPS
from freshcall.stores.redis.node import Words
from freshcall.stores.redis.topology import HANDOVER

FORMAT = 1

_SOURCES: dict[object, str] = {}
"""By their SHA-1."""


def _script(*parts: str, when_full: bool = True) -> str:
    source = "\n".join(
        [
            "#!lua flags=allow-oom" if when_full else "#!lua",
            f"local FORMAT, MOST_STAMPS, HANDOVER = {FORMAT}, {MOST_STAMPS}, {HANDOVER}",
            *[files(__package__).joinpath("lua", f"{part}.lua").read_text("utf-8") for part in parts],
        ]
    )
    _SOURCES[name := sha1(source.encode(), usedforsecurity=False).hexdigest()] = source
    return name


def in_full(words: Words) -> Words:
    """The command for a server that does not know its script yet."""
    return ("EVAL", _SOURCES[words[1]], *words[2:]) if words[0] == "EVALSHA" else words


CATCH_UP = _script("head", "record", "catch_up")
COMMIT = _script("head", "record", "rows", "commit")
AGREE = _script("head", "record", "agree")
READ = _script("head", "rows", "read")
SEARCH = _script("head", "rows", "search")
SWEEP = _script("head", "rows", "sweep")
LOOK = _script("look")
RELEASE = _script("release")
COUNT = _script("count")
INSPECT = _script("inspect", when_full=False)
