"""What a conversation adds to each turn, as it grows; and the prefix audit and the usage report at size."""

import asyncio
import io
import json
import statistics
import tempfile
import time

from agents import SQLiteSession

from freshcall import Caller, Gateway
from freshcall.conversation import Conversation
from freshcall.conversation.prefix import audit, read_requests
from freshcall.usage import usage_report

TEXT = "The quick brown fox jumps over the lazy dog. " * 4
RESPONSE = {
    "model": "gpt-4o",
    "choices": [{"message": {"role": "assistant", "content": TEXT}}],
    "usage": {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 800}, "completion_tokens": 40},
}
MESSAGES_PER_TURN = 3  # the user's, the time, and the reply
REPEATS = 9


def milliseconds(work, repeats=REPEATS):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def opened(gateway):
    return Conversation(gateway, "long", provider="openai", model="gpt-4o", rules=TEXT, compact_after=None)


def take_turn(chat):
    chat.say(TEXT)
    request = chat.next_request()
    chat.record(RESPONSE)
    return request


async def take_session_turn(session, said, reply):
    await session.add_items(said)
    await session.get_items()
    await session.add_items([reply])


def row(size, gateway, chat, folder):
    while chat.task * MESSAGES_PER_TURN < size:
        take_turn(chat)
    messages = take_turn(chat)["messages"]
    session = SQLiteSession("long", f"{folder}/session-{size}.db")
    with asyncio.Runner() as runner:
        runner.run(session.add_items(messages))
        peer = milliseconds(lambda: runner.run(take_session_turn(session, messages[-2:], messages[-3])))
    session.close()
    turn = milliseconds(lambda: take_turn(chat))
    chat.say(TEXT)
    request = milliseconds(chat.next_request)
    resume = milliseconds(lambda: opened(gateway).next_request(), 3)
    floor = milliseconds(lambda: json.dumps(messages))
    return f"| {size:,} | " + " | ".join(f"{ms:.2f}" for ms in (request, floor, turn, peer, resume)) + " |"


def main():
    print("| Messages | `next_request()`, ms | `json.dumps` of it, ms | Whole turn, ms", end=" ")
    print("| OpenAI Agents `SQLiteSession` turn, ms | Resume, ms |\n|--:|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Gateway("bench", f"sqlite:///{folder}/state.db", caller=Caller("bench", "me")) as gateway,
    ):
        chat = opened(gateway)
        for size in (100, 1_000, 10_000):
            print(row(size, gateway, chat, folder))
            chat = opened(gateway)
            chat.mark("succeeded")
        requests = usage_report(gateway).requests.answer
        report = milliseconds(lambda: usage_report(gateway), 3)
        chat.erase()
        recording = b"".join(json.dumps(take_turn(chat)).encode() + b"\n" for _ in range(300))
    audited = milliseconds(lambda: audit(read_requests(io.BytesIO(recording))), 3)
    print("\n| Job | ms |\n|---|--:|")
    print(f"| Usage report over {requests:,} requests | {report:.0f} |")
    print(f"| Prefix audit of 300 requests, {len(recording) / 1e6:.0f} MB | {audited:.0f} |")


if __name__ == "__main__":
    main()
