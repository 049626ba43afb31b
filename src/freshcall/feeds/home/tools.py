"""The tools of a Home Assistant feed: two reads for the home, and a check and a write for each control."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from freshcall.core.caller import current_caller
from freshcall.core.dialect import Dialect
from freshcall.core.errors import BadArguments, ConfigError, OriginUnavailable, Refused
from freshcall.core.outcomes import Outcome
from freshcall.core.policy import Attempt, Policy, ReadPolicy, WritePolicy
from freshcall.core.policy_fields import build_policy
from freshcall.feeds.home.acting import Action, target_of
from freshcall.feeds.home.feed import MOST_ENTITIES, HomeAssistant
from freshcall.feeds.home.mirror import NO_READING, State, iso
from freshcall.feeds.home.settings import Control, as_entities
from freshcall.gateway.config import located
from freshcall.gateway.facade import Gateway

_PATTERNS = {"type": "array", "items": {"type": "string"}, "maxItems": MOST_ENTITIES}


class HomeDialect(Dialect):
    rechecks = True

    def __init__(self, home: HomeAssistant) -> None:
        self._home = home

    def data(self, value: Any) -> Any:
        """An entity that has dropped off keeps its last attributes, which must meet no requirement."""
        if not (isinstance(value, dict) and "entities" in value):
            return value
        entities = {
            entity: shown | {"attributes": {}} if shown["state"] in NO_READING else shown
            for entity, shown in value["entities"].items()
        }
        return value | {"entities": entities}

    def gist(self, value: Any) -> Any:
        """What a receipt covers. `last_changed` gives away a change and a change back."""
        return {
            entity: [
                shown["state"],
                shown["last_changed"],
                {name: shown["attributes"].get(name) for name in self._home.attributes_that_matter(entity)},
            ]
            for entity, shown in value.get("entities", {}).items()
        }

    def outcome_of_error(self, error: BaseException) -> Outcome:
        if isinstance(error, OriginUnavailable | ConfigError):
            return Outcome.UNREACHABLE
        return Outcome.REJECTED if isinstance(error, Refused) else super().outcome_of_error(error)


def add_tools(home: HomeAssistant, gateway: Gateway) -> list[str]:
    names: list[str] = []

    def add(name: str, function: Callable[..., Any], schema: Any, description: str, policy: Policy) -> None:
        taken = gateway.toolbox.tools.get(name)
        if name in names or (taken and taken.upstream.name != home.name):
            raise ConfigError(f"there is already a tool named {name}; rename the control or the feed")
        details: dict[str, Any] = {"schema": schema, "description": description, "policy": policy}
        gateway.toolbox.add_remote(
            name, function, upstream=home.name, version="1", dialect=HomeDialect(home), **details
        )
        names.append(name)

    with located(gateway.config.path, f"feeds.{home.name}"):
        add(
            f"{home.name}_state",
            partial(_state, home),
            _schema({"entities": _PATTERNS}),
            "The current state of the home's entities. Give IDs, patterns like light.*, or none for all.",
            _read(home.permissions, [f"{home.name}:*"]),
        )
        add(
            f"{home.name}_notices",
            partial(_notices, home),
            _schema({"subscribe": _PATTERNS}),
            "Changes in the home since you last asked, to what you checked or subscribed to. "
            "`subscribe` replaces the list of entities to be told of.",
            _read(home.permissions, [f"{home.name}:*"]),
        )
    for control in home.controls:
        with located(gateway.config.path, f"feeds.{home.name}.controls.{control.name}"):
            _add_control(home, control, add)
    return names


def _add_control(home: HomeAssistant, control: Control, add: Callable[..., None]) -> None:
    check, target, targets = f"check_{control.name}", control.only_target or "{entity}", control.targets
    choice: dict[str, Any] = {}
    if not control.only_target:
        listed = (
            {"enum": targets.patterns} if targets.is_exact else {"description": ", ".join(targets.patterns)}
        )
        choice["entity"] = {"type": "string", **listed}
    fields = {
        "permissions": f"{home.name}:control",
        "changes": [f"{home.name}:{target}", f"{home.name}.watched:{target}"],
        "receipt_from": {check: {name: name for name in choice}},
        "reconcile": lambda attempt: Action(home, control, attempt.arguments).reconcile(),
        "confirm": _confirmation,
    }
    write = build_policy(WritePolicy, fields | dict(control.policy))
    covered = [f"{home.name}.watched:{entity}" for entity in (target, *control.rests_on)]
    add(
        check,
        partial(_check, home, control, write.receipt_ttl),
        _schema(choice, *choice),
        f"The current state of {', '.join([*targets.patterns, *control.rests_on])}, "
        f"and the receipt that {control.name} needs.",
        _read(home.permissions | write.permissions, covered),
    )
    if len(control.services) > 1:
        choice = choice | {"service": {"type": "string", "enum": list(control.services)}}
    data = {name: field.schema for name, field in control.fields.items()}
    calls = "; ".join(f"{name}({', '.join(service.fields)})" for name, service in control.services.items())
    description = control.description or f"Controls {', '.join(targets.patterns)}."
    add(
        control.name,
        lambda arguments: Action(home, control, arguments).run(),
        _schema(choice | data, *choice),
        f"{description} Services: {calls}. Call {check} first, and pass its receipt.",
        write,
    )


def _read(permissions: frozenset[str], tags: list[str]) -> Policy:
    """The mirror is the cache, so there is nothing to gain from reuse."""
    return build_policy(ReadPolicy, {"ttl": 0, "depends_on": tags, "permissions": permissions})


def _schema(properties: Mapping[str, Any], *required: str) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _confirmation(attempt: Attempt) -> Any:
    return attempt.result["confirmation"]


def _state(home: HomeAssistant, arguments: Mapping[str, Any]) -> dict[str, Any]:
    patterns = _patterns(arguments, "entities") or ["*"]
    states = home.current().mirror.states
    entities = home.matching(patterns)
    more = len(entities) - MOST_ENTITIES
    note = {"note": f"{more} more are not shown. Ask for fewer at a time."} if more > 0 else {}
    return _observed(states, entities[:MOST_ENTITIES]) | note


def _check(home: HomeAssistant, control: Control, seconds: float, arguments: Mapping[str, Any]) -> Any:
    entities = [target_of(control, arguments), *control.rests_on]
    states = home.current().mirror.states
    home.audience.gave_receipt(current_caller(), entities, seconds)
    return _observed(states, entities)


def _notices(home: HomeAssistant, arguments: Mapping[str, Any]) -> dict[str, Any]:
    caller, patterns, answer = current_caller(), _patterns(arguments, "subscribe"), dict[str, Any]()
    assert caller
    if not home.audience.is_kept:
        raise Refused(f"No notices are kept between one-off calls. Call {home.name}_state instead.")
    if patterns is not None:
        answer["subscribed"] = home.subscribe(caller, patterns)
    notices = home.take_notices(caller)
    return answer | {
        "notices": [
            {"text": each.text, "at": iso(each.at or time.time()), "count": each.count} for each in notices
        ]
    }


def _patterns(arguments: Mapping[str, Any], name: str) -> list[str] | None:
    given = arguments.get(name)
    if arguments.keys() - {name} or (isinstance(given, list) and len(given) > MOST_ENTITIES):
        raise BadArguments(f"The only argument is {name}: a list of up to {MOST_ENTITIES} entity IDs.")
    try:
        return None if given is None else as_entities(given)
    except ConfigError as error:
        raise BadArguments(f"{name}: {error}.") from None


def _observed(states: Mapping[str, State], entities: list[str]) -> dict[str, Any]:
    """An entity that is not configured looks just like one that does not exist."""
    found = {entity: state.shown() for entity in entities if (state := states.get(entity))}
    missing = [entity for entity in entities if entity not in found]
    return {"observed_at": iso(time.time()), "entities": found} | ({"missing": missing} if missing else {})
