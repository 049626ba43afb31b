"""A control's call: check it, send it once, and find out how far it took effect."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from freshcall.core.caller import current_caller
from freshcall.core.errors import BadArguments, FreshcallError, OriginUnavailable, Refused, TimedOut
from freshcall.core.result import Confirmation
from freshcall.feeds.home.feed import HomeAssistant
from freshcall.feeds.home.mirror import State
from freshcall.feeds.home.settings import Control
from freshcall.feeds.protocol import POLL

if TYPE_CHECKING:
    from freshcall.feeds.home.connection import Connection


class ServiceFailed(FreshcallError):
    """Home Assistant tried, and reported an error."""


def target_of(control: Control, arguments: Mapping[str, Any]) -> str:
    entity = arguments.get("entity", control.only_target)
    if not (isinstance(entity, str) and entity in control.targets):
        raise BadArguments(f"entity must be one of {', '.join(control.targets.patterns)}. Nothing was sent.")
    return entity


class Action:
    def __init__(self, home: HomeAssistant, control: Control, arguments: Mapping[str, Any]) -> None:
        """Only the service's own fields get through, so that nothing can name another target."""
        self._home, self._control = home, control
        given = {name: value for name, value in arguments.items() if value is not None}
        self._entity = target_of(control, given)
        name = given.get("service", min(control.services) if len(control.services) == 1 else None)
        if not (isinstance(name, str) and name in control.services):
            raise BadArguments(f"service must be one of {', '.join(control.services)}. Nothing was sent.")
        self._name = name
        self._service = service = control.services[name]
        self._data = {name: value for name, value in given.items() if name not in ("entity", "service")}
        if self._data.keys() - service.fields or (service.fields and not service.is_observable(self._data)):
            takes = " or ".join(service.fields) or "no other argument"
            raise BadArguments(f"{self._name} takes {takes}. Nothing was sent.")

    def run(self) -> dict[str, Any]:
        connection, control = self._home.current(), self._control
        states = connection.mirror.states
        state, sensor_before = states.get(self._entity), states.get(control.feedback or "")
        # Home Assistant would skip such an entity and report success.
        if state is None or state.state == "unavailable":
            raise Refused(
                f"{self._entity} is unavailable, so nothing was sent. Tell the user.",
                code="target_unavailable",
            )
        for name, value in self._data.items():
            self._service.fields[name].check(name, value, state)
        self._home.audience.gave_receipt(current_caller(), [self._entity], 0)
        self._send(connection)
        best = Confirmation.PHYSICAL if self._name in control.feedback_states else Confirmation.REPORTED
        if best is Confirmation.PHYSICAL or self._service.is_observable(self._data):
            connection.wait_until(lambda: self._level(states, sensor_before) is best, control.confirm_timeout)
        return self._report(states, self._level(states, sensor_before))

    def reconcile(self) -> dict[str, Any] | None:
        """After a timeout or a lost connection. A state that shows nothing yet may still do so later."""
        deadline = time.monotonic() + self._control.confirm_timeout
        while self._service.is_observable(self._data):
            try:
                states = self._home.current().mirror.states
                if self._service.shows(self._data, states.get(self._entity)):
                    return self._report(states, Confirmation.REPORTED)
            except OriginUnavailable:
                pass
            if time.monotonic() >= deadline:
                break
            time.sleep(POLL)
        return None

    def _send(self, connection: "Connection") -> None:
        command = {
            "type": "call_service",
            "domain": self._entity.partition(".")[0],
            "service": self._name,
            "target": {"entity_id": self._entity},
            "service_data": self._data,
        }
        if error := connection.ask(command, self._control.timeout).error:
            code, message = error.get("code"), error.get("message")
            # Even a validation error can come from halfway through a scene, or a template entity's actions.
            if code == "not_found":
                raise Refused(f"Home Assistant refused, and did nothing: {message}", code="origin_refused")
            raise (TimedOut if code == "timeout" else ServiceFailed)(
                f"The call failed, but may have taken effect in part. Home Assistant reported: {message}"
            )

    def _level(self, states: Mapping[str, State], sensor_before: State | None) -> Confirmation:
        control, service = self._control, self._service
        is_reported = service.shows(self._data, states.get(self._entity))
        sensor = states.get(control.feedback or "")
        if (
            sensor
            and sensor.is_known
            and sensor.state == control.feedback_states.get(self._name)
            and not sensor.attributes.get("assumed_state")
            and (is_reported or not service.is_observable(self._data))
        ):
            # A compressor that was running already says nothing about a new temperature.
            has_moved = sensor_before is None or sensor.changed_at != sensor_before.changed_at
            if has_moved or (service.state and not self._data):
                return Confirmation.PHYSICAL
        return Confirmation.REPORTED if is_reported else Confirmation.ACCEPTED

    def _report(self, states: Mapping[str, State], level: Confirmation) -> dict[str, Any]:
        state = states.get(self._entity)
        report = {"entity": self._entity, "service": self._name, "confirmation": level.value}
        if level is Confirmation.ACCEPTED:
            report["note"] = "Home Assistant took the call, but the state does not show its effect."
        elif level is Confirmation.REPORTED and state and state.attributes.get("assumed_state"):
            report["note"] = "This device does not report back, so its state is Home Assistant's assumption."
        return report | (state.shown() if state else {})
