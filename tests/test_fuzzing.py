"""Whatever is given to a parser, it answers or refuses clearly. Two different things never share a key."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshcall import ConfigError, Gateway
from freshcall.core.errors import StoreDown
from freshcall.core.limits import Limits
from freshcall.core.operation import Operation, State
from freshcall.core.parameters import Parameters
from freshcall.core.policy import ReadPolicy, WritePolicy
from freshcall.core.redaction import Redaction
from freshcall.engine.observation import Observation, observation_in
from freshcall.engine.ports import Entry, Row
from freshcall.engine.records import decode, encode
from freshcall.gateway.config import Config, UpstreamConfig
from freshcall.gateway.config_file import parse_config

FIELDS = sorted({*ReadPolicy.__struct_fields__, *WritePolicy.__struct_fields__})
WORDS = [*FIELDS, "read", "write", "when", "value", "arguments", "30s", "a:{a}", "a", "*", "", "(", "${NO}"]

words = st.sampled_from(WORDS)
toml_values = st.recursive(
    words | st.text(max_size=6) | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
arguments = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, 0.0, "1", "", b"1", 2**64, "a", "b"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "b", 1]), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(max_examples=400)
@given(st.sampled_from(["read", "write"]), st.sampled_from(FIELDS), toml_values)
def test_any_policy_is_taken_or_refused(kind, field, value):
    table = {"kind": kind, **({"ttl": 5} if kind == "read" else {"receipt_from": "b"}), field: value}
    try:
        config = parse_config({"store": "memory://", "tools": {"a": table}})
        Gateway.from_config(config).add(lambda a: a, name="a")
    except ConfigError as error:
        assert "tools.a" in str(error)


@settings(max_examples=300)
@given(st.sampled_from([*Config.__struct_fields__, *UpstreamConfig.__struct_fields__]), toml_values)
def test_any_setting_is_taken_or_refused(field, value):
    for table in ({field: value}, {"upstreams": {"a": {field: value}}}):
        try:
            parse_config(table)
        except ConfigError as error:
            assert field in str(error)


def spelled(value):
    """Equal exactly for values that are the same but for the order of a dict."""
    if isinstance(value, dict):
        return sorted((repr(key), repr(spelled(item))) for key, item in value.items()), dict
    return ([*map(spelled, value)], type(value)) if isinstance(value, list | tuple) else repr(value)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), arguments), min_size=8, max_size=20))
def test_keys_are_equal_exactly_for_equal_arguments(calls):
    key = Parameters().key_maker((), Limits())
    pairs = {(key(each), repr(spelled(each))) for each in calls}
    assert len(pairs) == len({key for key, _ in pairs}) == len({text for _, text in pairs})


def damaged(body):
    cuts = st.tuples(st.integers(0, len(body) - 1), st.integers(0, 3), st.binary(max_size=3))
    return cuts.map(lambda cut: body[: cut[0]] + cut[2] + body[cut[0] + cut[1] :])


OBSERVATION = Observation(1, "epoch", 2, 2, (3, 4), 5.0, 6.0, b"value")
OPERATION = Operation(id="op", state=State.SUCCEEDED, created_at=1.0, updated_at=2.0, result=b"value")


@given(damaged(OBSERVATION.entry().body))
def test_a_damaged_entry_is_no_entry(body):
    assert observation_in(Entry(1, body)) in (None, OBSERVATION)


@given(damaged(encode(OPERATION)))
def test_a_damaged_record_is_an_operation_or_an_outage(body):
    with suppress(StoreDown):
        assert isinstance(decode(Row("key", body, "revision"), Operation), Operation)


@pytest.mark.parametrize("as_text", [False, True])
@given(
    st.recursive(
        st.just({"ssn": "secret"}) | st.integers(0, 1),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(st.sampled_from("ab"), inner)
            | inner.map(lambda value: msgspec.json.encode([value]).decode())
        ),
        max_leaves=6,
    )
)
def test_a_redacted_field_survives_no_nesting(as_text, value):
    value = msgspec.json.encode([value]).decode() if as_text else value
    assert "secret" not in repr(Redaction({"ssn"}, None)(value))
