"""What the errors of real HTTP clients mean, for a read and for a write."""

import socket
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import requests
from requests.adapters import HTTPAdapter, Retry

from freshcall.core.outcomes import outcome_of_error

pytestmark = pytest.mark.usefixtures("ann")

CLIENTS = {
    "httpx2": lambda url: httpx2.post(url, follow_redirects=True).raise_for_status(),
    "requests": lambda url: requests.post(url).raise_for_status(),
    "urllib": lambda url: urllib.request.urlopen(url, data=b""),
}


class Handler(BaseHTTPRequestHandler):
    """`/404` answers so, `/303/URL` redirects, and `/hangup` says nothing."""

    def do_GET(self):
        status, _, location = self.path[1:].partition("/")
        if status != "hangup":
            self.send_response(int(status))
            self.send_header("Location", location)
            self.end_headers()

    do_POST = do_GET


@pytest.fixture(scope="module")
def origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(params=CLIENTS)
def post(request):
    return CLIENTS[request.param]


def state_after(gateway, send):
    with suppress(Exception):
        gateway.write(name="send")(send).using(operation_id="op")()
    return gateway.operations.get("op").state


def test_errors_are_told_apart(post, origin, closed):
    def outcome(url):
        with pytest.raises(Exception) as raised:
            post(url)
        return outcome_of_error(raised.value)

    expected = {400: "rejected", 403: "denied", 408: "timeout", 409: "failed", 429: "rate_limited"}
    expected |= {503: "unavailable", "hangup": "unavailable"}
    assert {path: outcome(f"{origin}/{path}") for path in expected} == expected
    assert outcome(closed) == "unreachable"


@pytest.mark.parametrize(
    ("url", "state"),
    [
        ("{origin}/404", "rejected"),
        ("{closed}", "rejected"),
        ("{origin}/hangup", "unknown"),
        ("{origin}/303/{origin}/404", "failed"),
        ("{origin}/302/{origin}/429", "unknown"),
        ("{origin}/303/{closed}", "unknown"),
    ],
)
def test_only_a_first_request_can_free_an_id(gateway, post, origin, closed, url, state):
    assert state_after(gateway, lambda: post(url.format(origin=origin, closed=closed))) == state


def test_a_returned_response_that_came_by_a_redirect_frees_nothing(gateway, origin):
    assert state_after(gateway, lambda: requests.post(f"{origin}/303/{origin}/404")) == "failed"


@pytest.mark.parametrize("second", ["{origin}/400", "{closed}"])
def test_a_refused_retry_does_not_speak_for_the_attempt_before(gateway, post, origin, closed, second):
    def send():
        try:
            post(f"{origin}/hangup")
        except Exception:
            post(second.format(origin=origin, closed=closed))

    assert state_after(gateway, send) == "unknown"


@pytest.mark.parametrize(("is_heard_once", "state"), [(False, "rejected"), (True, "unknown")])
def test_nor_does_one_that_the_client_made(gateway, is_heard_once, state):
    def hear_once():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            listener.close()

    with socket.socket() as listener, requests.Session() as session:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if is_heard_once:
            listener.listen()
            threading.Thread(target=hear_once, daemon=True).start()
        session.mount("http://", HTTPAdapter(max_retries=Retry(2)))
        assert state_after(gateway, lambda: session.put(url)) == state
