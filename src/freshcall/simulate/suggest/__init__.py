"""A policy from the evidence in a log.

The evidence is the *repeat*: two calls of a read, alike and by one user, whose results either differ or do
not. A write *reaches* a repeat if it ran between or during them and a *link* joins the two: a shared
identifier, the same user, or nothing at all. Each write starts out changing every read, and narrows only as
far as the repeats that it reached, or did not reach, bear out.
"""

from collections.abc import Sequence

from freshcall.gateway.config import Config
from freshcall.simulate.logs import RecordedCall
from freshcall.simulate.suggest.evidence import Evidence
from freshcall.simulate.suggest.plan import plan_from
from freshcall.simulate.suggest.writing import policy_text


def suggest(calls: Sequence[RecordedCall], declared: Config | None = None) -> str:
    """The text of a config file. Tools that `declared` calls reads or writes stay so."""
    return policy_text(plan_from(Evidence(calls), declared))
