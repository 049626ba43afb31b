"""A simulated home, which speaks the part of Home Assistant's WebSocket API that the feed uses."""

import threading
import time
from contextlib import suppress
from typing import Any, Self

import msgspec
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

Json = dict[str, Any]


class SimulatedHome:
    token = "a token for the simulated home"

    def __init__(self) -> None:
        self.states: dict[str, Json] = {}
        self.calls: list[Json] = []
        """Each service call that reached a device."""
        self.subscribers: dict[ServerConnection, int] = {}
        self._lock = threading.RLock()
        self._server = serve(self._talk, "127.0.0.1", 0, compression=None, close_timeout=0.1)
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        self._server.shutdown()

    def set(self, entity: str, state: str | None = None, **attributes: Any) -> None:
        with self._lock:
            known, diff = self.states.get(entity), dict[str, Any](a=attributes)
            if known is None:
                self.states[entity] = diff | {"s": state, "lc": time.time()}
                self.announce({"a": {entity: self.states[entity]}})
                return
            diff |= {"lu": time.time()} if state in (None, known["s"]) else {"s": state, "lc": time.time()}
            known.pop("lu", None)
            known |= diff | {"a": known["a"] | attributes}
            self.announce({"c": {entity: {"+": diff}}})

    def announce(self, event: Any) -> None:
        with self._lock:
            for socket, subscription in self.subscribers.items():
                self.send(socket, {"id": subscription, "type": "event", "event": event})

    def send(self, socket: ServerConnection, message: Json) -> None:
        with suppress(ConnectionClosed):
            socket.send(msgspec.json.encode(message), text=True)

    def act(self, call: Json) -> Json | None:
        """Returns the answer. Its one kind of device is a thermostat."""
        self.calls.append(call)
        data = dict(call["service_data"])
        self.set(call["target"]["entity_id"], data.pop("hvac_mode", None), **data)
        return {"success": True}

    def _talk(self, socket: ServerConnection) -> None:
        try:
            self.send(socket, {"type": "auth_required"})
            is_known = msgspec.json.decode(socket.recv()).get("access_token") == self.token
            self.send(socket, {"type": "auth_ok" if is_known else "auth_invalid"})
            while is_known:
                self._answer(socket, msgspec.json.decode(socket.recv()))
        except ConnectionClosed:
            with self._lock:
                self.subscribers.pop(socket, None)

    def _answer(self, socket: ServerConnection, command: Json) -> None:
        with self._lock:
            kind, number = command["type"], command["id"]
            if answer := self.act(command) if kind == "call_service" else {"success": True}:
                self.send(socket, {"id": number, "type": "pong" if kind == "ping" else "result", **answer})
            if kind == "subscribe_entities":
                self.subscribers[socket] = number
                self.send(socket, {"id": number, "type": "event", "event": {"a": self.states}})
