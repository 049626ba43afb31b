import copy
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshcall.conversation.prefix import CAUSES, audit, read_requests, recording
from freshcall.core.errors import ConfigError


def tool(name, description="Looks it up."):
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {}}, "required": ["a", "b"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
FIRST = {
    "model": "gpt-5.5",
    "tools": [tool("find", "Rates as of 2027-01-01."), tool("get")],
    "messages": [
        {"role": "system", "content": "Be brief. Now: 2027-01-02T10:00:00Z. Run 0123456789abcdef0123."},
        user("[10:00] Is the window open?"),
        {"role": "assistant", "reasoning_content": "Look first.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "closed"},
        assistant("No."),
        user("And the door?"),
    ],
}


def following(change=None):
    body = copy.deepcopy(FIRST)
    body["messages"] += [assistant("Shut."), user("Thanks.")]
    if change:
        change(body)
    return body


def replacing(old, new):
    return lambda body: body.update(json.loads(json.dumps(body).replace(old, new)))


def compared(*bodies):
    return audit(enumerate(bodies, 1)).requests


CHANGES = {
    "model_changed": (lambda body: body.update(model="gpt-4o"), "model"),
    "settings_changed": (lambda body: body.update(tool_choice="none"), "tool_choice"),
    "tools_reordered": (lambda body: body["tools"].reverse(), "tools[0]"),
    "tool_keys_reordered": (replacing('["a", "b"]', '["b", "a"]'), "tools[0] (find)"),
    "tools_changed": (lambda body: body["tools"].pop(), "tools[1]"),
    "tool_edited": (replacing("Looks it up", "Finds it"), "tools[1] (get)"),
    "timestamp_in_tool": (replacing("2027-01-01", "2027-01-02"), "tools[0] (find)"),
    "timestamp_in_system": (replacing("10:00:00", "10:00:07"), "messages[0]"),
    "id_in_system": (replacing("0123456789abcdef0123", "fedcba98765432100123"), "messages[0]"),
    "system_changed": (replacing("brief", "kind"), "messages[0]"),
    "timestamp_in_message": (replacing("[10:00]", "[10:05]"), "messages[1]"),
    "result_rewritten": (replacing("closed", "open"), "messages[3]"),
    "reasoning_dropped": (lambda body: body["messages"][2].pop("reasoning_content"), "messages[2]"),
    "messages_removed": (lambda body: body["messages"].__delitem__(slice(1, 5)), "messages[1]"),
    "message_inserted": (lambda body: body["messages"].insert(1, user("Memory: likes tea")), "messages[1]"),
    "message_edited": (replacing("No.", "Nope."), "messages[4]"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_names_the_cause_and_the_place(cause):
    change, place = CHANGES[cause]
    [found] = compared(FIRST, following(change))[1].breaks
    assert (found.cause, found.place) == (cause, place)
    assert found.before != found.after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Saturday, January 2", "Sunday, January 3"),
        ("9:59 AM", "10:00 AM"),
        ("31/12/2026", "01/01/2027"),
        ("1798909747.09", "1798909750.5"),
        ("2027-01-02 10:00:00.123456", "2027-01-02 10:00:00.123999"),
    ],
)
def test_knows_a_timestamp_however_it_is_written(old, new):
    bodies = [{"instructions": f"Rules. It is {time} here.", "input": "Hi"} for time in (old, new)]
    assert compared(*bodies)[1].breaks[0].cause == "timestamp_in_system"


def test_reports_every_part_that_changed():
    body = following(replacing("closed", "open")) | {"tools": FIRST["tools"][::-1]}
    assert [found.cause for found in compared(FIRST, body)[1].breaks] == [
        "tools_reordered",
        "result_rewritten",
    ]


def test_sampling_settings_and_moved_breakpoints_break_nothing():
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    first = {"model": "claude-haiku-4-5", "messages": [{"content": [marked], "role": "user"}]}
    second = {
        "model": "claude-haiku-4-5",
        "temperature": 0,
        "messages": [user("Hi"), assistant("Yes?"), user("Bye")],
    }
    found = audit(enumerate([first, second], 1))
    assert (found.requests[1].relation, found.requests[1].matched) == ("extends", 2)
    assert found.without_breakpoint == [2]


def test_follows_interleaved_conversations():
    other = FIRST | {"messages": [FIRST["messages"][0], user("Order pizza")]}
    more = other | {"messages": [*other["messages"], assistant("Which?"), user("Any")]}
    found = compared(FIRST, other, following(), more)
    assert [(r.relation, r.follows) for r in found[1:]] == [
        ("new_conversation", 1),
        ("extends", 1),
        ("extends", 2),
    ]


def test_a_rewrite_is_found_even_if_an_older_request_still_matches():
    third = following(replacing("Thanks.", "Many thanks."))
    assert compared(FIRST, following(), third)[2].breaks[0].cause == "message_edited"


def test_labels_keep_different_agents_apart():
    critic = {"model": "gpt-4o", "messages": [user("Grade this")]}
    found = compared(
        *({"conversation": n, "body": b} for n, b in [("a", FIRST), ("b", critic), ("a", following())])
    )
    assert [request.relation for request in found] == ["first", "first", "extends"]


def test_a_history_held_by_the_provider_is_not_called_broken():
    first = {"instructions": "Rules", "input": "Hi"}
    result = {"type": "function_call_output", "call_id": "c", "output": "1"}
    assert (
        compared(first, first | {"input": [result], "previous_response_id": "r1"})[1].relation
        == "server_side"
    )


def test_broken_lines_are_numbered_and_the_rest_is_read():
    lines = [
        b"\xef\xbb\xbf" + json.dumps(FIRST).encode(),
        b"",
        b'{"messages": [',
        b'{"a": "\xff"}',
        b'{"a": 1}',
    ]
    lines += [b'{"messages":' + b"[" * 100_000, json.dumps(following()).encode()]
    found = audit(read_requests(io.BytesIO(b"\r\n".join(lines))))
    assert [broken.line for broken in found.broken_lines] == [3, 4, 5, 6]
    assert [(request.line, request.relation) for request in found.requests] == [(1, "first"), (7, "extends")]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (json.dumps([FIRST]).encode(), "jq -c"),
        (json.dumps(FIRST, indent=1).encode(), "jq -c"),
        (b"\n" + json.dumps([FIRST], indent=1).encode(), "Line 2: .*jq -c"),
        ("{}".encode("utf-16"), "UTF-8"),
        (gzip.compress(b"{}", mtime=0), "zcat"),
    ],
)
def test_a_file_of_another_kind_gets_one_clear_error(data, advice):
    with pytest.raises(ConfigError, match=advice):
        audited(data)


def audited(data):
    return audit(read_requests(io.BytesIO(data)))


LINES = [json.dumps(body).encode() for body in (FIRST, following(), following(replacing("closed", "open")))]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b" \t"])
@pytest.mark.parametrize("end", [b"\r\n", b"\r", b" \n", b"\n\xef\xbb\xbf"])
def test_a_file_gives_the_same_result_however_it_was_saved(start, end):
    assert audited(start + end.join(LINES) + end) == audited(b"\n".join(LINES))


def test_a_log_line_at_the_top_is_one_broken_line():
    found = audited(b"\n".join([b"[INFO] started", *LINES]))
    assert [broken.line for broken in found.broken_lines] == [1] and len(found.requests) == 3


def test_an_endless_line_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(recording, "MAX_LINE_BYTES", 5000)
    stream = io.BytesIO(LINES[0] + b"\n" + b"x" * 100_000)
    with pytest.raises(ConfigError, match="Line 2 is longer"):
        audit(read_requests(stream))
    assert stream.tell() < 10_000


@pytest.mark.parametrize(
    "shape", [b'"tools": [{"parameters": %b}]', b'"thinking": %b', b'"system": %b', b'"model": %b']
)
def test_no_depth_of_nesting_crashes_the_audit(shape):
    for depth in range(100, 1100, 50):
        values = (b'{"a":' * depth + leaf + b"}" * depth for leaf in (b"1", b"2"))
        found = audited(b"\n".join(b'{"messages": [], %b}' % (shape % value) for value in values))
        assert found.broken_lines or found.requests[1].breaks


PIECES = st.binary(max_size=3) | st.sampled_from([b"null", b"[]", b"{}", b'"', b"1e999", b"\\ud800", b"NaN"])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(LINES[1])), st.integers(0, 12), PIECES), max_size=3))
def test_a_damaged_line_is_audited_or_named_and_costs_no_other_line(edits):
    line = LINES[1]
    for at, length, piece in edits:
        line = line[:at] + piece + line[at + length :]
    lines = b"\n".join([LINES[0], line, LINES[2]]).splitlines()
    found = audited(b"\n".join(lines))
    seen = sorted(each.line for each in (*found.requests, *found.broken_lines))
    assert seen == [number for number, text in enumerate(lines, 1) if text.strip()]
    assert (found.requests[0].line, found.requests[-1].line) == (1, len(lines))


KEYS = st.sampled_from(["role", "content", "type", "text", "function", "name", "tool_calls", "input"])
LEAVES = st.none() | st.integers(0, 2) | st.sampled_from(["user", "system", "tool", "text", "thinking", ""])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6
)
OBJECTS = st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=3)
BODIES = st.fixed_dictionaries({"messages": OBJECTS}, optional={"tools": OBJECTS, "system": VALUES})


@settings(derandomize=True, deadline=None, max_examples=150)
@given(BODIES, BODIES)
def test_any_request_matches_itself_and_none_crashes_the_audit(first, second):
    assert not compared(first, first)[1].breaks
    found = compared(first, second)[1]
    assert 0 <= found.matched <= found.out_of
