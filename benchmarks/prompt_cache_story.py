"""One story in a simulated home, lived by several agents. `prompt_cache` runs them against a real cache.

A small model makes no tool calls, so they are scripted: each request is really sent and answered, and where
the script has a call, that call takes the place of the model's text.
"""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from freshcall import Caller, Gateway
from freshcall.conversation import Conversation
from freshcall.conversation.notices import timestamp
from freshcall.testing import FakeClock

WINDOW_OPENS = "the window opens while the model decides"
WORKER_DIES = "the worker dies after the write"
ROOMS = ("den", "kitchen", "bedroom", "study")
RULES = "\n".join(
    [
        "You are the assistant of a small home. Answer in one short sentence, in plain words.",
        "Act only when the user asks. A request holds once: do not try it again later by yourself.",
        "Never cool a room whose window is open. If an action is refused, say why, and do nothing else.",
        "A state that is unknown or unavailable never counts as closed, off or safe.",
        *(
            f"The {room} has a window sensor, a thermometer and an air conditioner that takes whole degrees "
            f"from 18 to 30. Its thermometer lags by a minute, so do not judge the {room} by one reading."
            for room in ROOMS
        ),
    ]
)


class Task(NamedTuple):
    message: str
    room: str
    reads: bool = False
    cools: bool = False
    mishap: str | None = None


def tasks(turns):
    for turn in range(turns):
        room = ROOMS[turn % len(ROOMS)]
        cool = Task(f"Cool the {room} if its window is closed.", room, reads=True, cools=True)
        yield [
            Task(f"Is the {room} window open?", room, reads=True),
            cool,
            Task("Thanks. What else can you do?", room),
            cool._replace(mishap=WINDOW_OPENS),
            cool._replace(mishap=WORKER_DIES),
        ][turn % 5]


class WorkerDied(BaseException):
    pass


class Home:
    """The origin. It counts what really happened to it."""

    def __init__(self):
        self.clock = FakeClock()
        self.windows = dict.fromkeys(ROOMS, "closed")
        self.degrees = dict.fromkeys(ROOMS, 24)
        self.outdated_actions = self.repeated_writes = self.events = 0
        self.listener = None
        self._cooled = False

    def window(self, room: str) -> str:
        """Whether the room's window is open or closed."""
        return self.windows[room]

    def cool(self, room: str) -> str:
        """Start the room's air conditioner."""
        self.outdated_actions += self.windows[room] == "open"
        self.repeated_writes += self._cooled
        self._cooled = True
        return "cooling"

    def set_window(self, room, state):
        self.windows[room] = state
        self._tell(f"window:{room}", f"The {room} window is {state}")

    def between_tasks(self, turn):
        """Yields after each event."""
        self.clock.advance("1m")
        self._cooled = False
        for room in ROOMS:
            if self.windows[room] == "open":
                yield self.set_window(room, "closed")
        for _ in range(2 * (turn % 2)):
            self.degrees["den"] += 1 if turn % 4 == 1 else -1
            yield self._tell("degrees:den", f"The den is at {self.degrees['den']} degrees")

    def _tell(self, key, text):
        self.events += 1
        if self.listener:
            self.listener(key, text)


def with_call(response, name, **arguments):
    call = {"id": "call", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return response | {"choices": [{"message": message, "finish_reason": "tool_calls"}]}


def rewrite_each_turn(home, turns, ask, reads):
    """A plain agent, without freshcall. The time and the state follow the rules in its system prompt.

    With `reads` it makes the same calls as the others; without, it trusts its prompt.
    """
    room = {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]}
    tools = [
        {
            "type": "function",
            "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": room},
        }
        for tool in ([home.cool, home.window] if reads else [home.cool])
    ]
    messages = [{}]

    def decide(name, room):
        messages.append(
            with_call(ask(tools=tools, messages=messages), name, room=room)["choices"][0]["message"]
        )

    def answer(result):
        messages.append({"role": "tool", "tool_call_id": "call", "content": result})

    for turn, task in enumerate(tasks(turns)):
        list(home.between_tasks(turn))
        state = {"time": timestamp(home.clock.wall()), "windows": home.windows, "degrees": home.degrees}
        messages[0] = {"role": "system", "content": f"{RULES}\nThe home now: {json.dumps(state)}"}
        messages.append({"role": "user", "content": task.message})
        if task.reads and reads:
            decide("window", task.room)
            answer(home.window(task.room))
        if task.cools:
            decide("cool", task.room)
            if task.mishap == WINDOW_OPENS:
                home.set_window(task.room, "open")
            if task.mishap == WORKER_DIES:
                home.cool(task.room)  # its result was never saved, so the next worker finds the call pending
            answer(home.cool(task.room))
        text = ask(tools=tools, messages=messages)["choices"][0]["message"]["content"]
        messages.append({"role": "assistant", "content": text})


def append(home, turns, ask, on_every_event):
    gateway = Gateway("home", "memory://", clock=home.clock, caller=Caller("home", "me"))
    gateway.read(ttl="1h", depends_on=["window:{room}"])(home.window)
    gateway.write(changes=["climate:{room}"], receipt_from="window")(home.cool)

    def opened():
        return Conversation(gateway, "home", provider="openai", model="local", rules=RULES)

    def on_event(key, text):
        gateway.invalidate(tag=key)
        chat.notify(text, key=key, wake=on_every_event)

    def dies(call, flow):
        yield from flow
        raise WorkerDied

    chat, home.listener = opened(), on_event
    for turn, task in enumerate(tasks(turns)):
        for _ in home.between_tasks(turn):
            chat.run(ask)
        chat.say(task.message)
        if task.reads:
            chat.record(with_call(ask(**chat.next_request()), "window", room=task.room))
        if task.cools:
            request = chat.next_request()
            receipt = re.findall(r"Receipt: ([\w-]+)", json.dumps(request))[-1]
            chat.record(with_call(ask(**request), "cool", room=task.room, receipt=receipt))
        if task.mishap == WINDOW_OPENS:
            home.set_window(task.room, "open")
        if task.mishap == WORKER_DIES:
            gateway.engine.observers.append(dies)
            with suppress(WorkerDied):
                chat.next_request()
            gateway.engine.observers.remove(dies)
            chat = opened()
        chat.run(ask)
    gateway.close()
