import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from freshcall import Caller
from freshcall.core.errors import ConfigError
from freshcall.core.outcomes import Outcome
from freshcall.simulate import Log, logs
from freshcall.simulate.logs.calls import text_of
from tests.simulate import worlds
from tests.simulate.worlds import START, Library, Step, Talk

TALKS = Library(seed=1).talks(8)
ONE = [Talk("t", "ann", [Step("get", {"id": 1}, "one", START)])]


def ask(*calls):
    functions = [{"id": id, "function": {"name": name, "arguments": "{}"}} for id, name in calls]
    return {"role": "assistant", "tool_calls": functions}


def answer(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def pairs(log):
    return [(call.tool, call.result) for call in log]


@pytest.mark.parametrize("written_as", worlds.FORMATS)
def test_every_format_gives_the_same_calls(log_of, written_as):
    log = log_of(written_as(TALKS))
    calls = [(call.user, call.tool, call.arguments, text_of(call.result)) for call in log]
    assert calls == [(t.user, s.tool, s.arguments, s.text) for t in TALKS for s in t.steps]
    assert log.bad_lines == []


@pytest.mark.parametrize("written_as", [worlds.message_lines, worlds.otlp, worlds.recording])
def test_times_and_durations(log_of, written_as):
    (call,) = log_of(written_as(ONE))
    assert (call.at, call.seconds) == pytest.approx((START, 0.25), abs=1e-3)


@pytest.mark.parametrize(
    "time", [START, START * 1000, str(START * 10**9), "2027-01-15T08:00:00Z", "2027-01-15 09:00:00+01:00"]
)
def test_a_time_in_any_unit(log_of, time):
    assert [call.at for call in log_of([worlds.chat(ONE)[0] | {"timestamp": time}])] == [START]


def test_an_ambiguous_date_is_reported(log_of):
    log = log_of([worlds.chat(ONE)[0] | {"timestamp": "01/02/2027"}])
    assert list(log) == []
    assert "'01/02/2027', not a Unix time or an ISO 8601 time" in log.bad_lines[0].problem


def test_spans_as_the_sdk_prints_them(tmp_path):
    path, step = tmp_path / "spans.json", ONE[0].steps[0]
    with path.open("w") as out:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        span = provider.get_tracer("test").start_as_current_span
        with span("invoke_agent", attributes={"enduser.id": "ann"}):
            content = worlds.attributes_of(step)
            with span("execute_tool get", attributes=content), span("tools/call get", attributes=content):
                pass
            with span("execute_tool put", attributes={"gen_ai.tool.name": "put"}):
                pass
            with span(
                "execute_tool pay", attributes={"gen_ai.tool.name": "pay", "gen_ai.tool.call.arguments": "{}"}
            ) as failed:
                failed.set_status(StatusCode.ERROR, "no funds")
    log = Log([path])
    calls = [(call.user, call.tool, call.result, call.failure) for call in log]
    assert calls == [("ann", "get", "one", None), ("ann", "pay", "no funds", Outcome.FAILED)]
    assert log.bad_lines == []
    assert "switch on content capture): 1" in log.notes[0]


def test_structured_span_attributes(log_of):
    ids = {"key": "ids", "value": {"arrayValue": {"values": [{"intValue": "7"}, {"boolValue": False}]}}}
    export = worlds.otlp(ONE)[0]
    export["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"][2]["value"] = {
        "kvlistValue": {"values": [ids]}
    }
    assert [call.arguments for call in log_of([export])] == [{"ids": [7, False]}]


def test_repeated_ids_pair_by_position_and_others_by_id(log_of):
    messages = [ask(("x", "a"), ("x", "b")), answer("x", "1"), answer("x", "2")]
    messages += [ask(("x", "c"), ("y", "d")), answer("y", "4"), answer("x", "3")]
    assert pairs(log_of([{"messages": messages}])) == [("a", "1"), ("b", "2"), ("d", "4"), ("c", "3")]


def test_without_ids_results_pair_by_position(log_of):
    messages = [
        ask(("x", "a"), ("y", "b")),
        answer(None, "1"),
        answer(None, "2"),
        ask((None, "c")),
        answer("z", "3"),
    ]
    assert pairs(log_of([{"messages": messages}])) == [("a", "1"), ("b", "2"), ("c", "3")]


def test_a_span_needs_no_attributes(log_of):
    log = log_of([{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "idle", "spanId": "1"}]}]}]}])
    assert (list(log), log.bad_lines) == ([], [])


def test_an_unanswered_call_does_not_take_a_later_result(log_of):
    log = log_of([{"messages": [ask(("x", "a"))]}, {"messages": [ask(("x", "b")), answer("x", "2")]}])
    assert pairs(log) == [("b", "2")]
    assert log.notes[0].startswith("Calls without a result in the log were left out: 1")


def test_a_bad_message_costs_no_other_call(log_of):
    log = log_of([{"messages": [answer("lost", "0"), 7, ask(("x", "a")), answer("x", "1")]}])
    assert pairs(log) == [("a", "1")]
    assert [bad.line for bad in log.bad_lines] == [1, 1]


def test_a_growing_history_with_short_ids_counts_once(log_of):
    messages = [ask(("1", "a")), answer("1", "x"), ask(("2", "b")), answer("2", "y")]
    calls = list(log_of([{"messages": messages[:2]}, {"messages": messages}]))
    assert [call.tool for call in calls] == ["a", "b"]
    assert calls[0].user == calls[1].user


def test_a_trimmed_history_counts_once(log_of):
    messages = worlds.chat_messages(TALKS[0])[1:]
    windows = [{"messages": messages[start : start + 4]} for start in range(0, len(messages) - 2, 2)]
    assert [call.tool for call in log_of(windows)] == [step.tool for step in TALKS[0].steps]


def test_conversations_that_are_merely_alike_all_count(log_of):
    assert len(list(log_of([{"messages": [ask(("call_1", "a")), answer("call_1", "x")]}] * 3))) == 3


def test_a_call_in_one_response_and_its_result_in_the_next_request(log_of):
    asked, answered = worlds.responses(ONE)[0]["input"]
    first = {"request": {"model": "m", "input": "Hi"}, "response": {"output": [asked]}}
    second = {"request": {"model": "m", "previous_response_id": "resp_1", "input": [answered]}}
    assert pairs(log_of([first, second])) == [("get", "one")]


def test_calls_that_name_no_user_never_share_one(log_of):
    records = [worlds.chat_messages(talk) for talk in TALKS[:2]]
    assert len({call.user for call in log_of(records)}) == 2
    assert {call.user for call in log_of(records, caller=Caller(user="me"))} == {"me"}


def test_overlapping_conversations_and_files_are_put_in_order(log_of):
    def talk(name, *times):
        return Talk(name, name, [Step("get", {}, "x", START + at) for at in times])

    log = log_of(worlds.chat([talk("a", 1, 6), talk("b", 2, 4)], timed=True), worlds.otlp([talk("c", 3, 5)]))
    assert [call.user for call in log] == list("abcbca")


def test_calls_too_far_out_of_order_are_noted(log_of, monkeypatch):
    monkeypatch.setattr(logs, "REORDER_WINDOW", 2)
    log = log_of(worlds.recording(TALKS[:1])[::-1])
    times = [call.at for call in log]
    assert times == sorted(times)
    assert "out of order" in log.notes[0]


def test_a_newer_recording_is_refused(log_of):
    with pytest.raises(ConfigError, match="format 2, by a newer freshcall"):
        list(log_of(json.dumps({"freshcall": 2})))


@pytest.mark.parametrize(
    ("fields", "read_as"), [({"args": {"id": 1}}, [{"id": 1}]), ({}, [{}]), ({"params": {"id": 1}}, [])]
)
def test_arguments_under_another_name_are_never_taken_for_none(log_of, fields, read_as):
    asked = {"role": "assistant", "tool_calls": [{"id": "1", "name": "get"} | fields]}
    log = log_of([{"messages": [asked, {"role": "tool", "tool_call_id": "1", "content": "x"}]}])
    assert [call.arguments for call in log] == read_as
    assert any("has 'params' but no arguments" in bad.problem for bad in log.bad_lines) == (not read_as)
