"""Whether a write's grounds hold: its receipts, and its `require`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from freshcall.core.errors import ConfigError, Refused, RequirementFailed, Unfaithful
from freshcall.core.outcomes import RESULTS
from freshcall.core.parameters import Arguments
from freshcall.core.policy import Binding
from freshcall.core.policy_checks import bound_values, resolve_binding
from freshcall.core.quantities import suggestion
from freshcall.core.result import Result, Status
from freshcall.engine import receipts
from freshcall.engine.cache import Cache
from freshcall.engine.call import Call, Options
from freshcall.engine.ports import Row
from freshcall.engine.receipts import Presented, Receipt, refusal
from freshcall.engine.records import decode
from freshcall.engine.steps import Flow
from freshcall.engine.tool import ReadTool, Tool, WriteTool
from freshcall.engine.view import Objection

Write = Call[WriteTool]
Perform = Callable[[Write, Tool[Any], Arguments, Options], Flow[Result[Any]]]
"""Calls another tool on behalf of a write's caller."""

_LONGEST_STATE = 4000


def related(
    write: WriteTool, field: str, name: str, binding: Binding | None, tools: Mapping[str, Tool[Any]]
) -> Any:
    """The tool that a field of a write's policy names, and where its arguments come from."""
    kind = WriteTool if field == "undo" else ReadTool
    other = tools.get(name)
    if not isinstance(other, kind):
        names = [tool.name for tool in tools.values() if isinstance(tool, kind)]
        what = "write" if kind is WriteTool else "read"
        raise ConfigError(f"{write.name}: {field}: there is no {what} {name!r}; {suggestion(name, names)}")
    if field == "undo" and (handles := other.policy.inject.intersection(other.parameters.required)):
        raise ConfigError(
            f"{write.name}: undo: {name} needs the handle {min(handles)!r}, which no record can hold; "
            "name a write that gets its handles by itself"
        )
    place, left_out = f"{write.name}: {field}", other.hidden | other.policy.ignore
    return other, resolve_binding(place, binding, name, other.parameters, left_out, write.parameters)


class Grounds:
    def __init__(self, call: Write, cache: Cache, tools: Mapping[str, Tool[Any]], perform: Perform) -> None:
        self._call, self._cache, self._link, self._perform = call, cache, cache.link, perform
        self._reads: dict[str, tuple[ReadTool, Binding]] = {
            name: related(call.tool, "receipt_from", name, binding, tools)
            for name, binding in call.tool.policy.receipt_from.items()
        }
        self.presented: dict[str, Presented] = {}
        self._current: dict[str, Any] = {}

    def take(self, tokens: tuple[str, ...], rows: list[Row | None], operation_key: str) -> None:
        """Match the rows of the call's receipts to the reads that it names, or refuse."""
        call, self.presented = self._call, {}
        for token, row in zip(tokens, rows, strict=True):
            if row and (receipt := decode(row, Receipt)).read in self._reads:
                self.presented[receipt.read] = Presented(token, row, receipt)
        for name, (read, binding) in self._reads.items():
            if name not in self.presented:
                if None in rows:
                    raise self._refusal("unknown", name, "a receipt is not one that was given to this user")
                raise self._refusal("missing", name, f"it needs the receipt of a call to {name}")
            receipt = self.presented[name].receipt
            if receipt.holder != receipts.holder_of(read, call):
                del self.presented[name]
                raise self._refusal(
                    "unknown", name, "the receipt is from another session or other permissions"
                )
            if differing := self._differing_argument(name, receipt):
                del self.presented[name]
                advice = "" if differing in binding else ", so leave that argument out"
                raise self._refusal("mismatched", name, f"the receipt is for another {differing}{advice}")
            if receipt.spent_by not in (None, operation_key):
                raise self._refusal("spent", name, "the receipt was already used for a write")

    def check_age(self, since: float | None = None) -> None:
        """`since` is when the reads were last repeated, if they were."""
        ttl = self._call.tool.policy.receipt_ttl
        for name, presented in self.presented.items():
            if (age := self._link.clock.wall() - (since or presented.receipt.observed_at)) >= ttl:
                raise self._refusal(
                    "expired", name, f"the receipt has expired ({age:.0f} s old, good for {ttl:g} s)"
                )

    def check_stamps(self) -> Flow[None]:
        if self.presented:
            yield from self._link.catch_up()
        for name, presented in self.presented.items():
            receipt = presented.receipt
            self._accept(name, (yield from self._link.check(receipt.epoch, receipt.clock, receipt.marks)))

    def check_under(self, held: dict[int, str]) -> None:
        """With the holds as they were at one commit, so that nothing can come between it and the check."""
        view = replace(self._link.view, held=held)
        for name, presented in self.presented.items():
            receipt = presented.receipt
            self._accept(name, view.objection(receipt.epoch, receipt.clock, receipt.marks))

    def read_again(self, must_be_equal: bool) -> Flow[None]:
        """Test `require` on new reads; after an approval, also that their values are unchanged."""
        call, condition, data = self._call, self._call.tool.policy.require, {}
        for name, (read, _) in self._reads.items():
            compares = must_be_equal or read.dialect.rechecks
            if not (condition or compares):
                continue
            result = yield from self._read(name, fresh=True)
            if result is None:
                raise RequirementFailed(
                    f"{call.tool.name} did not run: {name} could not be read to check the state. "
                    "Tell the user; try again only if they ask."
                )
            had = self.presented[name].receipt.gist
            if compares and (had is None or had != receipts.gist_hash(self._cache, read, result.value)):
                raise self._refusal(
                    "outdated", name, f"the receipt is outdated: what {name} returns has changed"
                )
            data[name] = read.dialect.data(result.value)
        if condition and not condition.holds(data, call.arguments):
            raise RequirementFailed(
                f"{call.tool.name} did not run: its requirement ({condition.text}) is not met, or the "
                "state is not known. Tell the user; try again only if they ask."
            )

    def explain(self, refused: Refused) -> Flow[None]:
        """Give a refusal the current state, so that a model can answer without another call."""
        for name in self._reads:
            if name not in self._current:
                yield from self._read(name, fresh=False)
        refused.current = self._current
        states = [
            f"\nCurrent result of {name}: {read.dialect.text(self._current[name])[:_LONGEST_STATE]}"
            for name, (read, _) in self._reads.items()
            if name in self._current and not read.policy.sensitive
        ]
        refused.args = (str(refused) + "".join(states),)

    def _read(self, name: str, fresh: bool) -> Flow[Result[Any] | None]:
        (read, binding), presented = self._reads[name], self.presented.get(name)
        try:
            on_record = presented and presented.receipt.read_arguments()
            arguments = on_record or bound_values(binding, self._call.roots())
            result = yield from self._perform(self._call, read, arguments, Options(fresh=fresh, mint=False))
        except Exception:
            return None
        if result.outcome not in RESULTS or result.status is Status.STALE:
            return None
        self._current[name] = result.value
        return result

    def _differing_argument(self, read_name: str, receipt: Receipt) -> str | None:
        read, binding = self._reads[read_name]
        wanted = read.rounded(bound_values(binding, self._call.roots()))
        noted = partial(receipts.noted, self._cache, receipt.is_private)
        policy, defaults = self._call.tool.policy, read.parameters.implied | read.parameters.defaults
        # Only a mapping can say that other arguments do not matter; and hashed ones cannot be read again.
        is_read_again = policy.require or policy.approve or read.dialect.rechecks
        must_be_default = policy.receipt_from[read_name] is None or (receipt.is_private and is_read_again)
        unbound = receipt.arguments.keys() - read.policy.ignore if must_be_default else ()
        try:
            for name in (*binding, *sorted(unbound)):
                default = defaults.get(name)
                had = receipt.arguments.get(name) or noted(default)
                if had != noted(wanted.get(name, default)):
                    return name
        except Unfaithful:
            return "argument"
        return None

    def _accept(self, name: str, objection: Objection | None) -> None:
        if objection is None:
            return
        self._current.clear()
        because = {
            "outdated": f"it has been changed by {objection.cause} since",
            "held": f"it may be changing ({objection.cause} has not finished)",
        }.get(objection.kind, "changes since then can no longer be ruled out")
        raise self._refusal("outdated", name, f"the result of {name} is outdated: {because}")

    def _refusal(self, cause: str, read: str, because: str) -> Refused:
        return refusal(cause, self._call.tool.name, read, because)
