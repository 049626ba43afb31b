"""A Home Assistant feed's settings, checked."""

import re
from collections.abc import Collection, Mapping
from fnmatch import translate
from typing import Any

from msgspec import Struct

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_table, as_text, as_texts, converted, expecting, positive_seconds
from freshcall.core.quantities import seconds, suggestion
from freshcall.feeds.home.requirements import as_reading, expression_for
from freshcall.feeds.home.services import Field, Service, service_of
from freshcall.gateway.config import located

_POLICY = ("permissions", "approve", "approve_timeout", "receipt_ttl")
"""The fields of a write's policy that a control passes on as they are."""


class Entities:
    """Entity IDs, some of them perhaps with `*`."""

    def __init__(self, patterns: Collection[str]) -> None:
        self.patterns = sorted(set(patterns))
        self.exact = {pattern for pattern in patterns if "*" not in pattern}
        globs = [translate(pattern) for pattern in self.patterns if "*" in pattern]
        self._glob = re.compile("|".join(globs)) if globs else None
        self.is_exact = not globs

    def __contains__(self, entity: str) -> bool:
        return entity in self.exact or bool(self._glob and self._glob.match(entity))


class Control(Struct, frozen=True):
    name: str
    targets: Entities
    services: Mapping[str, Service]
    rests_on: Mapping[str, set[str]]
    """Other entities that the receipt covers, each with the attributes that matter."""
    feedback: str | None
    feedback_states: Mapping[str, str]
    """What the feedback sensor shows after each service."""
    policy: Mapping[str, Any]
    description: str = ""
    timeout: float = 10.0
    confirm_timeout: float = 5.0

    @property
    def only_target(self) -> str | None:
        targets = self.targets
        return targets.patterns[0] if targets.is_exact and len(targets.patterns) == 1 else None

    @property
    def fields(self) -> dict[str, Field]:
        return {name: field for service in self.services.values() for name, field in service.fields.items()}

    def attributes_of(self, entity: str) -> set[str]:
        """Those that matter to this control, besides the state: what it sets, and what it rests on."""
        own = self.fields.values() if entity in self.targets else ()
        return {field.shows_in for field in own if field.shows_in} | self.rests_on.get(entity, set())


def parse_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    converters = {
        "url": _websocket_url,
        "token": _token,
        "entities": as_entities,
        "notify": as_entities,
        "permissions": as_texts,
        "controls": lambda tables: converted(
            tables, {name: lambda table, name=name: _control(name, table) for name in as_table(tables)}
        ),
    }
    fields = converted(settings, converters, ["url", "token"])
    if not any(fields.get(name) for name in ("entities", "notify", "controls")):
        raise ConfigError(
            'entities: is missing; list what the agent may see, such as ["climate.room", "light.*"]'
        )
    return fields


def as_entities(value: Any) -> list[str]:
    patterns = [text.strip().lower() for text in as_texts(value)]
    for pattern in patterns:
        if not re.fullmatch(r"\*|[a-z0-9_*]{1,64}\.[a-z0-9_*]{1,255}", pattern):
            raise ConfigError(
                f"{pattern[:80]!r} is not an entity ID; write one like 'climate.room' or 'light.*'"
            )
    return patterns


def _token(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ConfigError(
            "is empty; make a long-lived access token under Security in your Home Assistant profile"
        )
    return value.strip()


def _websocket_url(value: Any) -> str:
    if not (
        match := re.fullmatch(
            r"(?:http|ws)(s?://[^\s?#@]+?)(?:/api(?:/websocket)?)?/*", as_text(value).strip()
        )
    ):
        raise ConfigError("expected an address such as http://homeassistant.local:8123")
    return f"ws{match[1]}/api/websocket"


def _control(name: str, table: Any) -> Control:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,58}", name):
        raise ConfigError("a control's name is its tool's: up to 58 letters, digits, _ and -")
    converters = {
        "entity": as_entities,
        "services": as_texts,
        "rests_on": as_texts,
        "limits": as_table,
        "feedback": _feedback,
        "description": as_text,
        "timeout": positive_seconds,
        "confirm_timeout": seconds,
        **dict.fromkeys(["require", *_POLICY], lambda value: value),
    }
    fields = converted(table, converters, ["entity", "services"])
    policy = {key: fields.pop(key) for key in ("require", *_POLICY) if key in fields}
    readings, targets = fields.pop("rests_on", []), Entities(fields.pop("entity"))
    if isinstance(policy.get("require"), Mapping):
        policy["require"], required = expression_for(policy["require"])
        readings += required
    elif policy.get("require") and not readings:
        raise ConfigError("rests_on: is missing; list the entities that the require expression reads")
    rests_on: dict[str, set[str]] = {}
    for entity, attribute in map(as_reading, readings):
        rests_on.setdefault(entity, set()).update([attribute] if attribute else [])
    services = _limited(_services(targets, fields.pop("services")), fields.pop("limits", {}))
    sensor, states = fields.pop("feedback", (None, {}))
    if isinstance(states, str):
        if len(services) > 1:
            raise ConfigError('feedback: state: give one for each service, as in { turn_on = "on" }')
        states = dict.fromkeys(services, states)
    control = Control(name, targets, services, rests_on, sensor, states, policy, **fields)
    if sensor and (not control.only_target or sensor in targets):
        raise ConfigError("feedback: is a separate sensor for one device; give the control a single entity")
    if unknown := min(set(states).difference(services), default=None):
        raise ConfigError(f"feedback: state: {unknown} does not apply here; {suggestion(unknown, services)}")
    return control


def _services(targets: Entities, names: list[str]) -> dict[str, Service]:
    domain, *others = {pattern.partition(".")[0] for pattern in targets.patterns} or {"*"}
    if others or "*" in domain:
        raise ConfigError("entity: a control acts on entities of one domain, such as 'light.*'")
    names = [name.strip().lower().removeprefix(f"{domain}.") for name in names]
    if not names or not all(re.fullmatch("[a-z0-9_]+", name) for name in names):
        raise ConfigError(f'services: list the {domain} services that are allowed, such as ["turn_off"]')
    return {name: service_of(domain, name) for name in names}


def _limited(services: dict[str, Service], table: Any) -> dict[str, Service]:
    converters = {
        name: _choices if field.choices else _range
        for service in services.values()
        for name, field in service.fields.items()
    }
    with located("limits"):
        limits = converted(table, converters)
    return {name: service.within(limits) for name, service in services.items()}


def _choices(value: Any) -> list[str]:
    if not (choices := as_texts(value)):
        raise ConfigError('is empty; list the choices that are allowed, such as ["cool"]')
    return choices


def _feedback(table: Any) -> tuple[str, Any]:
    def states(value: Any) -> Any:
        return (
            converted(value, dict.fromkeys(value, as_text)) if isinstance(value, Mapping) else as_text(value)
        )

    fields = converted(table, {"entity": as_text, "state": states}, ["entity", "state"])
    return as_reading(fields["entity"])[0], fields["state"]


_range = expecting(
    "the lowest and the highest value, such as [18, 28]",
    lambda pair: (
        isinstance(pair, list | tuple)
        and len(pair) == 2
        and all(type(end) in (int, float) for end in pair)
        and pair[0] <= pair[1]
    ),
)
