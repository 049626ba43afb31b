import asyncio
import json
import socket
from contextlib import suppress

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.routing import Mount

from freshcall.core.errors import ConfigError
from freshcall.server import App
from freshcall.server.hosts import check_local
from freshcall.server.problems import Problem
from freshcall.server.requests import _within_depth
from tests.server.serving import JWT, bearer, mcp_client, on_thread
from tests.server.shop import served, shop

ANN = bearer()


def test_a_foreign_host_or_origin_is_refused_even_with_a_token():
    server = {"jwt": JWT, "allowed_hosts": ["*.tools.example"], "allowed_origins": ["https://app.example"]}
    with served(server) as http:
        for headers, status in [
            ({"Host": "localhost:1"}, 200),
            ({"Host": "[::1]:1"}, 200),
            ({"Host": "EU.tools.example"}, 200),
            ({"Host": "evil.example"}, 421),
            ({"Host": "localhost.evil.example"}, 421),
            ({"Origin": http.url}, 200),
            ({"Origin": "https://app.example"}, 200),
            ({"Origin": "https://evil.example"}, 403),
            ({"Origin": "http://localhost:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert http.get("/v1/tools", headers=ANN | headers).status_code == status, headers
            assert status == 200 or http.post("/mcp", headers=ANN | headers).status_code == status
        asked = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
        assert http.options("/mcp", headers=asked).headers["access-control-allow-origin"] == asked["Origin"]
        assert http.get("/healthz", headers={"Host": "probe.internal"}).status_code == 200


def test_without_authentication_everyone_is_the_local_user_and_no_proxy_is_served():
    with served({}, no_auth=True) as http:
        assert http.post("/v1/tools/whoami", headers=bearer("bob")).json()["value"]["tenant"] == "local"
        assert http.post("/v1/tools/whoami", headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 403


@pytest.mark.parametrize("peer", [("192.0.2.7", 1), None])
def test_a_peer_that_is_not_known_to_be_local_is_refused(peer):
    with pytest.raises(Problem, match="only its own machine"):
        check_local({"client": peer}, {})


@pytest.mark.parametrize("path", ["/v1/tools/total", "/mcp"])
def test_a_body_past_a_limit_is_refused(path):
    with served({"jwt": JWT, "max_body": "300KB"}) as http:
        assert http.post(path, content=iter([b" " * 1000] * 301), headers=ANN).status_code == 413
        for deep in (b"[" * 129 + b"]" * 129, b'{"a":' * 50_000):
            refused = http.post(path, content=deep, headers=ANN)
            assert (refused.status_code, refused.json()["code"]) == (400, "body_too_deep")
        with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30) as connection:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {ANN['Authorization']}\r\n"
            connection.sendall(f"{head}Content-Length: {10**12}\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_wide_body_is_not_a_deep_one(http):
    arguments = {"lines": [{"sku": "[" * 200, "count": 1}] * 2000}
    assert http.post("/v1/tools/total", json=arguments, headers=ANN).json()["value"] == 2000


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(value, dict | list) else 0


_TEXTS = st.text('[]{}"\\a', max_size=5)


@given(
    st.recursive(_TEXTS, lambda inner: st.lists(inner) | st.dictionaries(_TEXTS, inner)), st.integers(1, 4)
)
def test_exactly_the_bodies_that_are_too_deep_are_refused(value, limit):
    accepted = False
    with suppress(Problem):
        accepted = bool(_within_depth(json.dumps(value).encode(), limit))
    assert accepted == (depth_of(value) <= limit)


@pytest.mark.anyio
async def test_one_tenants_flood_leaves_room_for_another():
    gateway, release, running = shop(), asyncio.Event(), []
    gateway.upstream(max_concurrency=8)

    @gateway.read(ttl=60)
    async def hang(number: int):
        running.append(number)
        await release.wait()

    app = App(gateway)
    in_process = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), in_process as http, asyncio.timeout(30):
        calls = [http.post("/v1/tools/hang", json={"number": n}, headers=bearer(f"u{n}")) for n in range(50)]
        flood = asyncio.gather(*calls)
        while len(running) < 4:
            await asyncio.sleep(0.01)
        assert (await http.post("/v1/tools/whoami", headers=bearer("zoe", "globex"))).status_code == 200
        assert len(running) == 4
        release.set()
        assert {response.status_code for response in await flood} == {200}


@pytest.mark.anyio
async def test_it_can_be_mounted_in_another_application():
    app = App(shop())
    with on_thread(Starlette(routes=[Mount("/gateway", app)], lifespan=app.lifespan)) as http:
        assert http.post("/gateway/v1/tools/whoami", headers=ANN).json()["status"] == "miss"
        assert http.get("/gateway/openapi.json").json()["servers"] == [{"url": "/gateway"}]
        async with mcp_client(f"{http.url}/gateway", ANN) as client:
            assert (await client.call_tool("whoami")).meta["freshcall/result"]["status"] == "hit"


def test_mounting_without_the_lifespan_says_so():
    with on_thread(Starlette(routes=[Mount("/gateway", App(shop()))])) as http:
        assert http.get("/gateway/readyz").status_code == 503
        assert "lifespan" in http.get("/gateway/v1/tools", headers=ANN).json()["detail"]


@pytest.mark.anyio
async def test_a_tool_that_cannot_take_json_stops_the_start():
    gateway = shop()

    @gateway.read(ttl=60)
    def peer(connection: socket.socket): ...

    with pytest.raises(ConfigError, match="peer: an argument's type cannot come from JSON"):
        async with App(gateway).lifespan():
            pass
