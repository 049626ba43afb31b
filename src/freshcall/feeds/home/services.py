"""Home Assistant's common services: what each takes, and how its effect shows in the entity's state."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshcall.core.errors import BadArguments
from freshcall.feeds.home.mirror import State

_RANGE_ENDS = ("target_temp_low", "target_temp_high")


class Field(Struct, frozen=True):
    shows_in: str | None
    """The attribute; None for the state itself."""
    low: str | float = -math.inf
    """A number, or the attribute that holds it, as is `high`."""
    high: str | float = math.inf
    choices: str | None = None
    """The attribute that lists them. A field without is a number."""
    limits: Sequence[Any] = ()
    """The control's own: the choices that it allows, or its lowest and highest value."""

    @property
    def schema(self) -> dict[str, Any]:
        if self.choices:
            return {"type": "string"} | ({"enum": list(self.limits)} if self.limits else {})
        return {"type": "number", **dict(zip(("minimum", "maximum"), self.limits, strict=False))}

    def check(self, name: str, value: Any, state: State) -> None:
        if self.choices:
            offered = state.attributes.get(self.choices) or []
            if value not in (choices := [each for each in offered if each in (self.limits or offered)]):
                raise BadArguments(f"{name} must be one of {choices}. Nothing was sent.")
            return
        own: list[Any] = [
            state.attributes.get(end) if isinstance(end, str) else end for end in (self.low, self.high)
        ]
        lows, highs = zip(own, self.limits or own, strict=True)
        low, high = (
            max(filter(_is_number, lows), default=-math.inf),
            min(filter(_is_number, highs), default=math.inf),
        )
        if not (_is_number(value) and low <= value <= high):
            raise BadArguments(f"{name} must be a number from {low:g} to {high:g}. Nothing was sent.")

    def shows(self, value: Any, state: State) -> bool:
        shown = state.state if self.shows_in is None else state.attributes.get(self.shows_in)
        if self.choices:
            return bool(shown == value)
        try:
            return math.isclose(float(shown), value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return False


class Service(Struct, frozen=True):
    state: str | None = None
    """What the entity's state becomes."""
    fields: Mapping[str, Field] = {}

    def within(self, limits: Mapping[str, Sequence[Any]]) -> "Service":
        """Limits on `temperature` also bind the two ends of a range, which would be a way around them."""
        every = {**dict.fromkeys(_RANGE_ENDS, limits.get("temperature", ())), **limits}
        fields = {name: replace(field, limits=every.get(name, ())) for name, field in self.fields.items()}
        return replace(self, fields=fields)

    def is_observable(self, data: Mapping[str, Any]) -> bool:
        return bool(self.state or data)

    def shows(self, data: Mapping[str, Any], state: State | None) -> bool:
        if not (state and state.is_known and self.is_observable(data)):
            return False
        return self.state in (None, state.state) and all(
            self.fields[name].shows(value, state) for name, value in data.items()
        )


def service_of(domain: str, name: str) -> Service:
    """One that is not listed takes no data, and its effect cannot be confirmed."""
    return _SERVICES.get(f"{domain}.{name}") or _SERVICES.get(name) or Service()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e15


def _mode(name: str) -> Service:
    return Service(fields={name: Field(name, choices=f"{name}s")})


def _degrees(attribute: str) -> Field:
    return Field(attribute, "min_temp", "max_temp")


_HVAC_MODE = {"hvac_mode": Field(None, choices="hvac_modes")}
_SERVICES = {
    "turn_on": Service("on"),
    "turn_off": Service("off"),
    **dict.fromkeys(["open_cover", "open_valve"], Service("open")),
    **dict.fromkeys(["close_cover", "close_valve"], Service("closed")),
    **dict.fromkeys(
        ["set_cover_position", "set_valve_position"],
        Service(fields={"position": Field("current_position", 0, 100)}),
    ),
    "lock": Service("locked"),
    "unlock": Service("unlocked"),
    **{f"set_{name}": _mode(name) for name in ("fan_mode", "preset_mode", "swing_mode")},
    "set_hvac_mode": Service(fields=_HVAC_MODE),
    "set_humidity": Service(fields={"humidity": Field("humidity", "min_humidity", "max_humidity")}),
    "set_percentage": Service(fields={"percentage": Field("percentage", 0, 100)}),
    "select_option": Service(fields={"option": Field(None, choices="options")}),
    "volume_set": Service(fields={"volume_level": Field("volume_level", 0, 1)}),
    **dict.fromkeys(
        ["number.set_value", "input_number.set_value"], Service(fields={"value": Field(None, "min", "max")})
    ),
    "water_heater.set_temperature": Service(fields={"temperature": _degrees("temperature")}),
    "climate.set_temperature": Service(
        fields={name: _degrees(name) for name in ("temperature", *_RANGE_ENDS)} | _HVAC_MODE
    ),
    "light.turn_on": Service(
        "on",
        {
            "brightness": Field("brightness", 1, 255),
            "color_temp_kelvin": Field("color_temp_kelvin", "min_color_temp_kelvin", "max_color_temp_kelvin"),
            "effect": Field("effect", choices="effect_list"),
        },
    ),
    # These do not end up in the state "on".
    **{
        f"{each}.turn_on": Service()
        for each in ("climate", "media_player", "scene", "script", "water_heater")
    },
}
