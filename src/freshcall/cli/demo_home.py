"""`freshcall demo home`: the window opens between the model's read and its action."""

import json
import re
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from freshcall import Caller, Gateway
from freshcall.cli.demo_home_house import SimulatedHome
from freshcall.conversation import Conversation, Request
from freshcall.feeds import Feeds
from freshcall.feeds.home import HomeAssistant

WINDOW, ROOM = "binary_sensor.window", "climate.room"
RULES = "You control a home. Check before you act. If an action is refused, say why and do not retry."
CONTROLS = {"cool_room": {"entity": ROOM, "services": ["set_temperature"], "require": {WINDOW: "off"}}}
COOLING = {"temperature": 26, "hvac_mode": "cool"}

_COLOURS = {"user": "cyan", "model": "green", "call": "green", "notice": "magenta"}


def run() -> None:
    console = Console(highlight=False)
    console.print(
        "[bold]A drill with a simulated home and a scripted model.[/] It runs offline, with no real "
        "device or LLM. The gateway, the Home Assistant feed and the conversation are the real ones."
    )
    with SimulatedHome() as house, Gateway("home-demo", "memory://") as gateway:
        house.set(WINDOW, "off")
        house.set(ROOM, "off", temperature=22, min_temp=16, max_temp=30, hvac_modes=["off", "cool"])
        home = HomeAssistant(url=house.url, token=house.token, controls=CONTROLS)
        with Feeds(gateway, [home]):
            _Drill(console, house, gateway, home).play()


class _Drill:
    def __init__(self, console: Console, house: SimulatedHome, gateway: Gateway, home: HomeAssistant) -> None:
        self._console, self._house, self._gateway = console, house, gateway
        self._ann = Caller("home", "ann", permissions={"home:control"}, session="evening")
        self._chat = Conversation(
            gateway,
            "evening",
            provider="anthropic",
            model="scripted",
            rules=RULES,
            caller=self._ann,
            feeds=[home],
        )
        self._home = home
        self._requests = 0
        self._last_action: dict[str, Any] = {}

    def play(self) -> None:
        self._console.rule("1. The window opens while the model thinks")
        self._chat.say("Cool the room to 26 °C, but only if the window is closed. Just this once.")
        self._converse(opens_window=True)

        self._console.rule("2. The window closes, and nothing retries")
        self._move_window("off")
        self._narrate(f"Model requests caused: {int(self._chat.next_request() is not None)}.")
        self._count_writes()

        self._console.rule("3. The user asks again")
        self._chat.say("I closed it. Cool the room to 26 °C now.")
        self._converse()

        self._console.rule("4. The same operation is delivered twice")
        again = self._gateway.call("cool_room", COOLING, caller=self._ann, **self._last_action)
        self._narrate(f"Operation {again.operation_id} arrives again: {again.status}.")
        self._count_writes()

    def _converse(self, opens_window: bool = False) -> None:
        while request := self._chat.next_request():
            self._show(request)
            for item in request.appended:
                if item.operation_id:
                    self._last_action["operation_id"] = item.operation_id
            reply = self._chat.record(self._scripted_model(request))
            if opens_window and any(call.name == "cool_room" for call in reply.calls):
                self._move_window("on")
        self._console.print(Text.assemble(("The model answers: ", "bold green"), reply.text))
        self._count_writes()

    def _scripted_model(self, request: Request) -> dict[str, Any]:
        """Checks, acts if the window reads closed, and reports what came of it."""
        result = next((item.text for item in request.appended if item.kind == "result"), None)
        if result is None:
            return self._calling("check_cool_room", {})
        if result.startswith("Error"):
            return _saying("The window opened before I could act, so I did not start cooling.")
        value = json.loads(result.partition("\n\n")[0])
        if not (receipt := re.search(r"Receipt: (\S+)", result)):
            return _saying(
                f"The thermostat reports {value['state']} at {value['attributes']['temperature']} °C."
            )
        if value["entities"][WINDOW]["state"] != "off":
            return _saying("The window is not closed, so I did not start cooling.")
        self._last_action = {"receipt": receipt[1]}
        return self._calling("cool_room", COOLING | self._last_action)

    def _calling(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        call = {"type": "tool_use", "id": f"call_{self._requests}", "name": name, "input": arguments}
        return {"content": [call], "stop_reason": "tool_use"}

    def _show(self, request: Request) -> None:
        self._requests += 1
        self._console.print(f"[bold]Request {self._requests}[/] appends:")
        rows = Table.grid(padding=(0, 2), pad_edge=True)
        rows.add_column(min_width=6, no_wrap=True)
        rows.add_column(overflow="fold")
        for item in request.appended:
            rows.add_row(item.kind, Text(_wrappable(item.text)), style=_COLOURS.get(item.kind))
        self._console.print(rows)

    def _move_window(self, state: str) -> None:
        self._house.set(WINDOW, state)
        self._home.current()  # so that the drill reads the same each time
        self._narrate(f"Someone {'opens' if state == 'on' else 'closes'} the window.")

    def _count_writes(self) -> None:
        self._narrate(f"Writes to the device so far: {len(self._house.calls)}.")

    def _narrate(self, text: str) -> None:
        self._console.print(Text(f"» {text}", "bold yellow"))


def _wrappable(text: str) -> str:
    """With spaces in its JSON, at which lines can break."""
    return re.sub(r',(?=")|(?<="):', r"\g<0> ", text).replace("\n\n", "\n")


def _saying(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
