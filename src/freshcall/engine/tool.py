"""A tool as the engine runs it: a function, its parameters and its policy."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec.structs import asdict

from freshcall.core.buckets import round_down
from freshcall.core.caller import Caller, Sharing
from freshcall.core.dialect import Dialect
from freshcall.core.errors import Unfaithful
from freshcall.core.hashing import fingerprint, spelled_out
from freshcall.core.limits import Limits
from freshcall.core.packing import pack
from freshcall.core.parameters import Arguments, Parameters, Signature, packed_by_name
from freshcall.core.policy import Policy, ReadPolicy, Undeclared, WritePolicy
from freshcall.core.policy_checks import check_policy
from freshcall.core.redaction import Redaction
from freshcall.core.result import Source
from freshcall.core.surroundings import constants_of, surroundings_of
from freshcall.core.tags import Template
from freshcall.core.versions import version_of
from freshcall.engine.gate import Upstream
from freshcall.engine.tallies import Counts, Tallies, Tally

P = TypeVar("P", bound=Policy, covariant=True)

_NOT_IN_KEY = ("mode", "rollout", "verify", "cost")  # none of them changes a result


class Tool(Generic[P]):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Parameters,
        policy: P,
        upstream: Upstream,
        *,
        version: str,
        limits: Limits,
        counts: Counts,
        tallies: Tallies,
        dialect: Dialect,
        home: str = "",
        description: str = "",
        schema: Mapping[str, Any] | None = None,
        code: Any = None,
    ) -> None:
        check_policy(policy, parameters)
        self.name = name
        self.function = function
        self.is_async = is_async(function)
        self.parameters = parameters
        self.policy = policy
        self.upstream = upstream
        self.version = policy.version or version
        self.counts, self.tallies = counts, tallies
        self.dialect = dialect
        self.home = home
        """Tells apart tools that are alike in all else, such as those of two unrelated programs."""
        self.code = code
        """The user's Python function, if the tool is one or stands for one."""
        self.description = description
        self.schema = schema
        """Of its arguments; None for a Python function, whose signature says it."""
        self.permissions = policy.permissions
        self.hidden = policy.inject | ({getattr(policy, "pass_id_as", None) or ""} - {""})
        """Arguments that a model neither sees nor supplies."""
        self.key_of = parameters.key_maker(self.hidden | policy.ignore, limits)
        self.is_public = False
        self.is_sensitive = policy.sensitive
        """Turns true for good once the tool is seen to call a sensitive one."""

    def source(self, caller: Caller) -> Source:
        return Source(self.upstream.name, self.version, caller.data_version)

    def tally(self, caller: Caller) -> Tally:
        return self.tallies.of(caller.permissions)


class ReadTool(Tool[ReadPolicy]):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        policy = self.policy
        self.mode = policy.mode
        self.sharing = Sharing(policy.share, policy.vary)
        """Narrows for good once the tool is seen to call a narrower one."""
        self.is_public = policy.share == "public"
        self.redaction = (
            Redaction(policy.redact, policy.keep) if policy.redact or policy.keep is not None else None
        )
        self.receipt_ttls: dict[str, float] = {}
        """Of each write that rests on this read."""
        self.is_plain = not (policy.refresh_ahead or policy.verify or policy.rollout < 1)
        """Whether a hit is the whole job, with nothing to decide or start besides."""
        self.mismatches, self.followed_at = 0.0, -math.inf
        declared = {
            field: _stable(value) for field, value in asdict(policy).items() if field not in _NOT_IN_KEY
        }
        described = [self.upstream.name, self.name, self.version, self.home, declared]
        self.declaration = fingerprint(pack(described, canonical=True))

    @cached_property
    def identity(self) -> str:
        """Taken at first use, when its module has run to the end."""
        is_automatic = self.code is not None and not self.policy.version
        return self.declaration + surroundings_of(self.code) if is_automatic else self.declaration

    @cached_property
    def reads_context(self) -> bool:
        """Whether its code uses a context variable that its policy does not account for."""
        if self.policy.vary is not None or not isinstance(self.parameters, Signature):
            return False
        from freshcall.core.reach import reached_from

        return any(type(value) is ContextVar for value in reached_from(self.function))

    def rounded(self, arguments: Arguments) -> Arguments:
        buckets = self.policy.bucket
        return arguments | {
            name: round_down(arguments[name], buckets[name]) for name in buckets if name in arguments
        }

    def gist(self, value: Any) -> bytes | None:
        """Equal for results that say the same; None if that cannot be told."""
        try:
            return pack(self.dialect.gist(value), canonical=True)
        except Unfaithful:
            return None

    def give_receipts(self, write: str, receipt_ttl: float) -> None:
        self.receipt_ttls[write] = receipt_ttl


class WriteTool(Tool[WritePolicy]):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        is_python = isinstance(self.parameters, Signature)
        bound = constants_of(self.function) | self.parameters.implied if is_python else {}
        bound = self.parameters.deciding(bound, self.hidden | self.policy.ignore)
        self.identity = spelled_out(self.name, self.home) + (packed_by_name(bound) if bound else b"")
        """Without its version, so that old and new code replay each other."""

    @property
    def is_declared(self) -> bool:
        return not isinstance(self.policy, Undeclared)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _stable(value: Any) -> Any:
    """A policy's value in a form that is the same in every process."""
    if isinstance(value, tuple):
        return [item.text if isinstance(item, Template) else item for item in value]
    return version_of(value) if callable(value) else value
