"""How to look inside a tool's results. An adapter overrides this for results that come in an envelope."""

from collections.abc import Callable
from typing import Any

from freshcall.core.outcomes import Outcome, outcome_of_error, outcome_of_value
from freshcall.core.plain import as_text, parsed


class Dialect:
    rechecks = False
    """Whether every write that rests on this read repeats it, and goes on only if the gist is the same."""

    def data(self, value: Any) -> Any:
        """What `result` tags, `require` and comparisons see."""
        return parsed(value)

    def gist(self, value: Any) -> Any:
        """The part that must be equal for two results to count as the same."""
        return self.data(value)

    def text(self, value: Any) -> str:
        """The result as text: for `classify` patterns, and for a model that takes only text."""
        return as_text(value)

    def outcome(self, value: Any) -> Outcome:
        return outcome_of_value(self.data(value))

    def outcome_of_error(self, error: BaseException) -> Outcome:
        return outcome_of_error(error)

    def cut(self, value: Any, redaction: Callable[[Any], Any]) -> Any:
        """The value with `redact` and `keep` applied to each place that holds its data."""
        return redaction(value)

    def obstacle(self, value: Any) -> str | None:
        """Why this result may not be stored, if it may not."""
        return None
