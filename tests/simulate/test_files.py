import gzip
import json
import random
import tomllib

import pytest

from freshcall.cli.opening import print_json
from freshcall.core.errors import ConfigError
from freshcall.gateway.config_file import parse_config
from freshcall.simulate import replay_log
from freshcall.simulate.logs import documents
from freshcall.simulate.presenting import laid_out
from freshcall.simulate.suggest import suggest
from tests.simulate import worlds
from tests.simulate.worlds import Library, json_lines

TALKS = [talk._replace(user=f"Zoë {talk.user}") for talk in Library(seed=2).talks(4)]
RECORDS = worlds.chat(TALKS)
LINES = json_lines(RECORDS)
EXPECTED = [(talk.user, step.tool) for talk in TALKS for step in talk.steps]
SAVED_AS = {
    "gzip": gzip.compress(LINES.encode()),
    "byte order marks of joined files": "".join("\ufeff" + line for line in LINES.splitlines(True)),
    "utf-16": LINES.replace("\\u00eb", "ë").encode("utf-16"),
    "crlf and blank lines": LINES.replace("\n", "\r\n\r\n"),
    "no last newline": LINES.rstrip(),
    "an array on one line": json.dumps(RECORDS, ensure_ascii=False),
    "an indented array": json.dumps(RECORDS, indent=2),
    "indented documents": "\n".join(json.dumps(record, indent=4) for record in RECORDS),
    "a wrapper": json.dumps({"conversations": RECORDS}, indent=1),
}
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1e400,
    10**30,
    "",
    "\ud83d",
    "Error:",
    "[",
    "{}",
    [],
    [[]],
    {},
    {"id": {}},
    [None],
    float("nan"),
    "²",
    "0001-01-01",
    "[" * 5000,
    '{"caller": 1, "result": 2, "": 3, "a.b": "\\ud83d"}',
]


@pytest.fixture(params=[7, 1 << 18], autouse=True)
def _chunk(request, monkeypatch):
    monkeypatch.setattr(documents, "CHUNK", request.param)


def seen(log):
    return [(call.user, call.tool) for call in log]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(log_of, form):
    log = log_of(SAVED_AS[form])
    assert (seen(log), log.bad_lines) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"messages": [{"role": "us', "is not JSON"),
        (b'{"messages": [', "is not JSON"),
        (b'[{"role": "user", "content": "Hi"},', "array"),
        (b"INFO started", "is not JSON"),
        (b"2027-01-02 12:00:00 started", "is not JSON"),
        (b"[INFO] started", "is not JSON"),
        (b'{"level": "info"}', "(it has level)"),
        (b"42", "is not a conversation"),
        (b'{"messages": "Hi"}', "messages is not a list"),
        (b'{"user": "Zo\xeb", "messages": []}', "is not UTF-8"),
        (b'{"a":' * 5000, "nested too deeply|is not JSON"),  # newer Pythons parse deeper
        (b'{"freshcall": 1}', "missing required field"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("number", [1, 3, 5])
def test_a_bad_line_is_reported_by_number_and_costs_no_other(log_of, line, problem, number):
    lines = LINES.encode().splitlines()
    log = log_of(b"\n".join([*lines[: number - 1], line, *lines[number - 1 :]]))
    assert seen(log) == EXPECTED
    assert {bad.line for bad in log.bad_lines} == {number}
    assert any(each in log.bad_lines[-1].problem for each in problem.split("|"))


def test_a_bad_item_of_an_indented_array_costs_no_other(log_of):
    text = json.dumps(RECORDS, indent=2).replace('"talk0",', "talk0,")
    log = log_of(text)
    assert seen(log) == EXPECTED[len(TALKS[0].steps) :]
    last = json.dumps(RECORDS[0], indent=2).count("\n") + 2
    assert [bad.problem for bad in log.bad_lines] == [
        f"is not JSON (Expecting value in line 3), so lines 2 to {last} are left out"
    ]


def test_items_on_one_line_are_told_apart(log_of):
    assert str(list(log_of(json.dumps(RECORDS)))[-1].place).endswith("log0:1 (item 4)")


def test_an_empty_file_among_others_is_named(log_of):
    log = log_of(LINES, "")
    assert seen(log) == EXPECTED
    assert log.notes == [f"Files that hold no tool call with a result: 1, from {log.paths[1]}:1."]


def test_a_gzip_file_that_is_cut_short_is_refused(log_of):
    with pytest.raises(ConfigError, match="log0: Compressed file ended"):
        list(log_of(gzip.compress(LINES.encode())[:-8]))


def test_a_value_past_the_limit_is_refused(log_of, monkeypatch):
    monkeypatch.setattr(documents, "LARGEST_VALUE", 1000)
    with pytest.raises(ConfigError, match=r":1: this value is over"):
        list(log_of('{"a": "' + "x" * 600_000))


def test_a_file_is_read_as_it_is_needed(log_of):
    read = []
    log = log_of(json.dumps(worlds.anthropic(TALKS) * 400), on_progress=read.append)
    calls = iter(log)
    next(calls)
    assert sum(read) < log.paths[0].stat().st_size / 4
    list(calls)
    assert sum(read) == log.paths[0].stat().st_size


def with_an_odd_value(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.85:
        copy = value.copy()
        key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = with_an_odd_value(copy[key], chance)
        return copy
    return chance.choice(ODD_VALUES)


def with_odd_bytes(data, chance):
    start = chance.randrange(len(data))
    return (
        data[:start]
        + chance.choice([b"", b"\n", b'"', b"[", b"}", b"\xff", b"\0"])
        + data[start + chance.randrange(40) :]
    )


@pytest.mark.parametrize("written_as", worlds.FORMATS)
def test_no_damage_crashes_the_report_or_the_suggestion(log_of, written_as, capsysbinary):
    chance = random.Random(written_as.__name__)
    for _ in range(25):
        records = written_as(TALKS)
        for _ in range(12):
            records = [
                with_an_odd_value(r, chance) if chance.random() < 2 / len(records) else r for r in records
            ]
        log = log_of(with_odd_bytes(json_lines(records).encode(), chance))
        try:
            calls = list(log)
        except ConfigError as error:
            assert "newer freshcall" in str(error)
            continue
        report = replay_log(log, parse_config(tomllib.loads(suggest(calls))), calls)
        assert report.calls == len(calls)
        print_json(report)
        assert json.loads(capsysbinary.readouterr().out)["calls"] == len(calls)
        assert laid_out(report, "").figures[0].value == str(len(calls))
