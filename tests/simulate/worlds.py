"""Made-up agent traffic with a known truth, and each log format to write it in."""

import json
import random
from datetime import UTC, datetime
from typing import Any, NamedTuple

START = 1_800_000_000


class Step(NamedTuple):
    tool: str
    arguments: dict
    result: Any
    at: float = 0.0
    seconds: float = 0.25

    @property
    def text(self):
        return self.result if isinstance(self.result, str) else json.dumps(self.result)


class Talk(NamedTuple):
    id: str
    user: str
    steps: list[Step]


class Library:
    """A lending library. Of its tools, only those in READS are safe to reuse."""

    READS = frozenset({"get_book", "list_loans", "search_catalog"})

    def __init__(self, seed, members=6):
        self.random = random.Random(seed)
        self.members = [f"member{number}" for number in range(members)]
        self.holders = {f"B{100 + number}": None for number in range(2 * members)}
        self.loans = {member: [] for member in self.members}
        self.unread = dict.fromkeys(self.members, 0)
        self.now = START

    def talks(self, count):
        return [self.talk(number) for number in range(count)]

    def talk(self, number):
        member, steps = self.random.choice(self.members), []
        book = self.random.choice(list(self.holders))
        self.unread[member] += 1
        for _ in range(self.random.randint(5, 9)):
            self.now += self.random.randint(1, 3)
            steps.append(Step(*self.step(member, book), self.now))
        return Talk(f"talk{number}", member, steps)

    def step(self, member, book):
        match self.random.choices(range(7), [6, 4, 3, 2, 2, 2, 2])[0]:
            case 0:
                return "get_book", {"book_id": book}, {"book_id": book, "holder": self.holders[book]}
            case 1:
                return (
                    "list_loans",
                    {},
                    {"count": len(self.loans[member]), "titles": sorted(self.loans[member])},
                )
            case 2:
                topic = self.random.choice(["bees", "sails"])
                return "search_catalog", {"topic": topic}, [{"title": f"All about {topic}"}]
            case 3 if self.holders[book]:
                return "borrow_book", {"book_id": book}, "Error: it is on loan"
            case 3:
                self.holders[book] = member
                self.loans[member].append(f"Title of {book}")
                return "borrow_book", {"book_id": book}, {"book_id": book, "due": "in two weeks"}
            case 4 if self.loans[member]:
                book = self.loans[member].pop().removeprefix("Title of ")
                self.holders[book] = None
                return "return_book", {"book_id": book}, "Thank you."
            case 5:
                unread, self.unread[member] = self.unread[member], 0
                return "fetch_notices", {}, ["A notice"] * unread
        return "log_remark", {"text": f"remark {self.now}"}, "Noted."


def _iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


def _call_id(talk, number):
    return f"call_{talk.id}_{number}".ljust(29, "x")


def chat_messages(talk, timed=False):
    messages = [{"role": "user", "content": "Hello"}]
    for number, step in enumerate(talk.steps):
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        call = {"id": _call_id(talk, number), "type": "function", "function": function}
        asked = {"role": "assistant", "content": None, "tool_calls": [call]}
        answered = {"role": "tool", "tool_call_id": call["id"], "content": step.text}
        if timed:
            asked["timestamp"], answered["timestamp"] = _iso(step.at), _iso(step.at + step.seconds)
        messages += [asked, answered]
    return messages


def chat(talks, timed=False):
    return [{"id": talk.id, "user": talk.user, "messages": chat_messages(talk, timed)} for talk in talks]


def chat_requests(talks):
    """Each request holds the history so far."""
    return [
        {"model": "m", "user": talk.user, "messages": chat_messages(talk)[:end]}
        for talk in talks
        for end in range(1, 2 * len(talk.steps) + 2, 2)
    ]


def message_lines(talks):
    return [
        {
            "sessionId": talk.id,
            "userId": talk.user,
            "timestamp": message.pop("timestamp", None),
            "message": message,
        }
        for talk in talks
        for message in chat_messages(talk, timed=True)
    ]


def responses(talks):
    def items(talk):
        for number, step in enumerate(talk.steps):
            call_id, arguments = _call_id(talk, number), json.dumps(step.arguments)
            yield {"type": "function_call", "call_id": call_id, "name": step.tool, "arguments": arguments}
            yield {"type": "function_call_output", "call_id": call_id, "output": step.text}

    return [{"model": "m", "safety_identifier": talk.user, "input": list(items(talk))} for talk in talks]


def anthropic(talks):
    def messages(talk):
        for number, step in enumerate(talk.steps):
            use = {"type": "tool_use", "id": f"t{number}", "name": step.tool, "input": step.arguments}
            result = {
                "type": "tool_result",
                "tool_use_id": use["id"],
                "content": [{"type": "text", "text": step.text}],
            }
            yield {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, use]}
            yield {"role": "user", "content": [result | {"is_error": step.text.startswith("Error")}]}

    return [{"metadata": {"user_id": talk.user}, "messages": list(messages(talk))} for talk in talks]


def otlp(talks):
    """Only the agent's span names the user, and it comes last."""

    def span(talk, number, name, start, end, attributes):
        return {
            "traceId": talk.id,
            "spanId": str(number),
            "name": name,
            "startTimeUnixNano": str(int(start * 1e9)),
            "endTimeUnixNano": str(int(end * 1e9)),
            "attributes": [
                {"key": key, "value": {"stringValue": value}} for key, value in attributes.items()
            ],
        }

    def spans(talk):
        for number, step in enumerate(talk.steps):
            yield span(
                talk,
                number,
                f"execute_tool {step.tool}",
                step.at,
                step.at + step.seconds,
                attributes_of(step),
            )
        yield span(talk, "root", "invoke_agent", START, START, {"user.id": talk.user})

    return [{"resourceSpans": [{"scopeSpans": [{"spans": list(spans(talk))}]}]} for talk in talks]


def attributes_of(step):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": step.tool,
        "gen_ai.tool.call.arguments": json.dumps(step.arguments),
        "gen_ai.tool.call.result": step.text,
    }


def recording(talks):
    return [
        {"freshcall": 1, "time": step.at, "seconds": step.seconds, "tool": step.tool, "upstream": "python"}
        | {"kind": "undeclared", "tenant": "default", "user": talk.user, "arguments": step.arguments}
        | {"status": "executed", "outcome": "success", "result": step.result}
        for talk in talks
        for step in talk.steps
    ]


FORMATS = [chat, chat_requests, message_lines, responses, anthropic, otlp, recording]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
