import asyncio
from contextlib import suppress

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from freshcall import Caller, acting_as
from freshcall.telemetry.metrics import exposition
from tests.telemetry.support import HttpError, Origin, python, user

pytestmark = pytest.mark.usefixtures("ann")


@pytest.fixture
def provider():
    return TracerProvider()


@pytest.fixture
def spans(gateway, provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    gateway.observe(spans=provider)
    return exporter.get_finished_spans


def test_a_miss_and_its_hit_share_a_key_hash_and_their_times(gateway, clock, spans):
    get_order = Origin().read_on(gateway)
    get_order("A1"), clock.advance(5), get_order("A1"), get_order("B2")
    with acting_as(user("bob")):
        get_order("A1")
    miss, hit, *others = (dict(span.attributes) for span in spans())
    assert spans()[0].name == "execute_tool get_order"
    assert hit == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order",
        "freshcall.upstream": "python",
        "freshcall.tool_version": "1",
        "freshcall.status": "hit",
        "freshcall.outcome": "success",
        "freshcall.key_hash": miss["freshcall.key_hash"],
        "freshcall.ttl": 60,
        "freshcall.stored_at": "2027-01-15T08:00:00.000+00:00",
        "freshcall.expires_at": "2027-01-15T08:01:00.000+00:00",
    }
    assert miss == hit | {"freshcall.status": "miss", "freshcall.reason": "first seen"}
    assert len({each["freshcall.key_hash"] for each in (hit, *others)}) == 3


@pytest.mark.parametrize(
    ("answer", "policy", "kind"),
    [
        (HttpError(500), {}, "HttpError"),
        ("Error: no", {}, "failed"),
        (1, {"permissions": "x"}, "not_allowed"),
    ],
)
def test_errors_give_their_kind(gateway, spans, answer, policy, kind):
    with suppress(Exception):
        Origin(answer).read_on(gateway, **policy)("A1")
    (span,) = spans()
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, kind)


@pytest.mark.anyio
async def test_spans_nest_under_their_callers_and_above_the_tools_own(gateway, provider, spans):
    tracer = provider.get_tracer("test")

    @gateway.read(ttl=60)
    async def fetch(number):
        await asyncio.sleep(0.001)
        tracer.start_span(f"query {number}").end()

    async def turn(number):
        with tracer.start_as_current_span(f"turn {number}"):
            await fetch(number)
            tracer.start_span(f"after {number}").end()

    await asyncio.gather(*map(turn, range(3)))
    by_id = {span.context.span_id: span for span in spans()}
    by_name = {span.name: span for span in spans()}
    for number in range(3):
        call = by_id[by_name[f"query {number}"].parent.span_id]
        assert call.name == "execute_tool fetch"
        assert by_id[call.parent.span_id].name == f"turn {number}"
        assert by_name[f"after {number}"].parent == call.parent


def test_a_hit_from_the_store_alone_has_a_span_and_off_means_off(gateway, spans):
    get_order = Origin().read_on(gateway)
    get_order("A1")
    gateway.cached(gateway.begin("get_order", {"order_id": "A1"}))
    gateway.observe(spans=False)
    get_order("A1")
    assert [span.attributes["freshcall.status"] for span in spans()] == ["miss", "hit"]


def test_nothing_personal_is_in_spans_metrics_or_logs(gateway, spans, caplog):
    mark = "zelda"
    caller = Caller(mark, mark, {f"doc:{mark}", "read"}, mark, mark, mark, mark, {mark: mark})
    origin = Origin({mark: mark})
    get_order = origin.read_on(gateway, permissions=["read"])
    search = gateway.read(name="search", ttl=60)(lambda **filters: mark)
    cancel = gateway.write(name="cancel", changes=["order:{order_id}"])(lambda order_id: mark)
    with acting_as(caller):
        get_order(mark), get_order(mark), search(**{mark: object()})
        for order in (mark, mark, "other"):
            with suppress(Exception):
                cancel.using(operation_id=mark)(order)
        for origin.answer in (ValueError(mark), f"Error: {mark}", {mark: object()}):
            with suppress(ValueError):
                get_order(mark)
        gateway.report_correction("get_order", {"order_id": mark})
        gateway.invalidate(tenant=mark, user=mark, tag=f"order:{mark}")
    assert len(spans()) == 9
    metrics = gateway.run(exposition(gateway.engine)).decode()
    assert 'scope="read"' in metrics
    assert mark not in "".join(span.to_json() for span in spans()) + metrics + caplog.text


def test_the_config_switches_spans_on_with_the_global_provider(tmp_path):
    (tmp_path / "freshcall.toml").write_text("[telemetry]\nspans = true\n")
    program = """
import freshcall
gateway = freshcall.Gateway.from_config("freshcall.toml", caller=freshcall.Caller("acme", "ann"))
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
gateway.read(name="ping", ttl=1)(lambda: 1)()
"""
    assert '"name": "execute_tool ping"' in python("-c", program, cwd=tmp_path).stdout


def test_with_telemetry_off_none_of_its_libraries_is_loaded():
    program = """
import sys, freshcall
gateway = freshcall.Gateway("shop", caller=freshcall.Caller("acme", "ann"))
ping = gateway.read(name="ping", ttl=60)(lambda: 1)
ping(), ping(), gateway.stats()
print({"prometheus_client", "opentelemetry", "jinja2", "rich"} & set(sys.modules))
"""
    assert python("-c", program).stdout == "set()\n"
