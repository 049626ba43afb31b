"""What each kind of telemetry adds to a hit, and what a scrape and a report cost as tools are added."""

import tempfile

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracerProvider
from prometheus_client import CollectorRegistry, Counter, Histogram

from benchmarks.shapes import SHAPES, value_of
from benchmarks.timing import hot, print_table, repeated
from freshcall import Caller, Gateway
from freshcall.telemetry.html import render
from freshcall.telemetry.metrics import exposition
from freshcall.telemetry.overview import overview
from freshcall.telemetry.snapshot import take

ANN = Caller(tenant="acme", user="ann", permissions={"orders:read"})


def open_gateway(folder, name):
    return Gateway(name, f"sqlite:///{folder}/state.db", caller=ANN)


def hits(folder, value, **settings):
    gateway = open_gateway(folder, f"hits-{id(value)}-{list(settings)}")
    gateway.observe(scopes=["orders:read"], **settings)
    read = gateway.read(name="read", ttl=3600, cost=0.01)(lambda key: value)
    read("A1")
    return read


def with_client_metrics(read):
    """The usual way to get the same metrics: prometheus_client's own, updated on each call."""
    registry = CollectorRegistry()
    calls = Counter("calls", "", ["tool", "status", "scope"], registry=registry).labels("read", "hit", "x")
    ages = Histogram("age", "", ["tool"], registry=registry).labels("read")

    def counted(key):
        calls.inc()
        ages.observe(0.5)
        return read(key)

    return counted


def with_bare_span(read):
    tracer = TracerProvider().get_tracer("bare")

    def traced(key):
        with tracer.start_as_current_span("read"):
            return read(key)

    return traced


def hit_times(folder, value):
    plain = hits(folder, value)
    reads = {
        "default: counters, ages and scopes": plain,
        "the same inside prometheus_client's counter and histogram": with_client_metrics(plain),
        "spans, with no SDK": hits(folder, value, spans=NoOpTracerProvider()),
        "spans, with the SDK": hits(folder, value, spans=TracerProvider()),
        "the default inside a bare SDK span": with_bare_span(plain),
        "recording": hits(folder, value, record=f"{folder}/calls.jsonl"),
    }
    return hot({name: repeated(read) for name, read in reads.items()})


def report_row(folder, tools):
    gateway = open_gateway(folder, f"tools-{tools}")
    for number in range(tools):
        read = gateway.read(name=f"read_{number}", ttl=3600, permissions=["orders:read"])(lambda: 1)
        read(), read()
    work = {
        "flush": lambda _: gateway.run(gateway.engine.counters.flush(gateway.engine.link)),
        "scrape": lambda _: gateway.run(exposition(gateway.engine)),
        "report": lambda _: render(overview(gateway.run(take(gateway.engine)))),
    }
    with gateway:
        return [tools, *(time / 1000 for time in hot({k: repeated(v) for k, v in work.items()}).values())]


def main():
    shape = next(iter(SHAPES))
    with tempfile.TemporaryDirectory() as folder:
        small, large = (hit_times(folder, value_of(shape, size)) for size in (1000, 50_000))
        print_table(["A hit, µs", "1 KB", "50 KB"], [[name, small[name], large[name]] for name in small])
        rows = [report_row(folder, tools) for tools in (10, 100, 1000)]
        print_table(["Tools", "Upkeep each second, ms", "/metrics, ms", "HTML report, ms"], rows)
        for gateway in list(Gateway.everyone):
            gateway.close()


if __name__ == "__main__":
    main()
