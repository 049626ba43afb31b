"""The `[telemetry]` table, and the observers that it asks for. Each is imported only if it is on."""

from collections.abc import Collection, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from freshcall.core.policy_fields import Converter, as_texts, converted, expecting
from freshcall.core.quantities import size
from freshcall.engine.engine import Engine, Observer
from freshcall.engine.steps import Flow, Run

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

RECORD_LIMIT = 1 << 30


class TelemetryFields(TypedDict, total=False):
    spans: "bool | TracerProvider"
    """True uses OpenTelemetry's global provider."""
    record: str | PathLike[str] | None
    """The file that each call is appended to."""
    record_limit: int | str
    """The size at which recording stops."""
    redact: Collection[str]
    """More fields to cut from the recording."""
    scopes: Collection[str]
    """Permissions to count by, besides those that tools require."""


Settings = dict[str, Any]

_as_path = expecting("a file name", lambda value: isinstance(value, str | PathLike))


def parse_settings(table: Mapping[str, Any], folder: Path) -> Settings:
    converters: dict[str, Converter] = {
        "spans": expecting(
            "true or false", lambda value: type(value) is bool or hasattr(value, "get_tracer")
        ),
        "record": lambda value: None if value in (None, "") else folder / Path(_as_path(value)).expanduser(),
        "record_limit": size,
        "redact": as_texts,
        "scopes": as_texts,
    }
    return converted(table, converters)


def observers_for(engine: Engine, settings: Settings) -> list[Observer]:
    engine.counters.count_by(settings.get("scopes", ()))
    observers: list[Observer] = []
    if path := settings.get("record"):
        from freshcall.telemetry.recording import Recorder
        from freshcall.telemetry.tape import Tape

        tape = Tape(path, settings.get("record_limit", RECORD_LIMIT))
        observers.append(Recorder(engine, tape, settings.get("redact", ())))
    if provider := settings.get("spans"):
        from freshcall.telemetry.spans import Spans

        observers.append(Spans(engine, None if provider is True else provider))
    return observers


def erase_observed(engine: Engine, user: str, tenant: str | None) -> Flow[None]:
    """From the observers that keep anything, as the recording does."""
    for observer in engine.observers:
        if erase := getattr(observer, "erase", None):
            yield Run(partial(erase, user, tenant), is_async=False)
