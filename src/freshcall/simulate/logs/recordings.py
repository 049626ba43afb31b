"""Tool calls in freshcall's own recording."""

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.core.outcomes import RESULTS
from freshcall.core.result import Status
from freshcall.simulate.logs.calls import Json, Place, RecordedCall, Unreadable, text_of, time_in
from freshcall.telemetry.recorded import FORMAT, Recorded


def recorded_call(record: Json, place: Place) -> RecordedCall:
    try:
        if (version := msgspec.convert(record["freshcall"], int, strict=False)) > FORMAT:
            raise ConfigError(
                f"{place}: recorded in format {version}, by a newer freshcall; upgrade to read it"
            )
        line = msgspec.convert(record, Recorded, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Unreadable(f"is a damaged recording: {error}") from None
    from_origin = line.status not in (Status.HIT, Status.STALE)
    return RecordedCall(
        text_of(line.tool),
        line.arguments | {"#variant": line.variant} if line.variant else line.arguments,
        place,
        text_of(line.session or f"{line.tenant}/{line.user}"),
        text_of(line.user).strip(),
        text_of(line.tenant).strip(),
        result=line.error or line.result,
        failure=None if line.outcome in RESULTS else line.outcome,
        at=time_in(record, ["time"]),
        seconds=line.seconds if from_origin and 0 <= line.seconds < 1e9 else None,
        scope=line.scope,
        is_hashed=bool(line.hashed_with),
        from_origin=from_origin and not (line.withheld and line.result is None),
    )
