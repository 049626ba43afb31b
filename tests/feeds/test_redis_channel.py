import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller
from freshcall.core.errors import ConfigError
from freshcall.feeds import Changed
from freshcall.feeds.redis_channel import RedisChannel, changed_by
from tests.feeds.support import Reads
from tests.redis_servers import Server


@pytest.fixture
def server(stack):
    return stack.enter_context(Server(password="open-sesame"))


def test_a_published_message_outdates_what_it_names(server, gateway, running):
    reads, others, bob = Reads(gateway), Reads(gateway, "sku"), Caller("other", "bob")
    running(gateway, RedisChannel(url=server.url, channel="changes", tags=["order:*"]))
    reads.warm("A1", "A2")
    reads.warm("A1", caller=bob)
    others.warm("S1")

    server.client.publish("changes", '{"tags": ["order:A1"], "tenant": "acme"}')
    reads.until_miss("A1")
    assert reads.is_hit("A2")
    assert reads.is_hit("A1", bob)

    server.client.publish("changes", "order:A1")
    reads.until_miss("A2")
    assert others.is_hit("S1")


@pytest.mark.parametrize(("fault", "repair"), [("kill", "start"), ("pause", "resume")])
def test_it_holds_while_redis_is_away(server, gateway, running, fault, repair):
    reads = Reads(gateway)
    running(gateway, RedisChannel(url=server.url, channel="changes"))
    reads.warm("A1")
    getattr(server, fault)()
    reads.until_held("A1")
    getattr(server, repair)()
    reads.warm("A1")
    server.client.publish("changes", '{"user": "ann"}')
    reads.until_miss("A1")


def test_a_dropped_subscription_outdates_the_scope_however_soon_it_is_back(server, gateway, running):
    reads = Reads(gateway)
    running(gateway, RedisChannel(url=server.url, channel="changes"))
    reads.warm("A1")
    server.client.client_kill_filter(_type="pubsub")
    reads.until_miss("A1")


def test_a_bad_login_fails_at_start_with_the_fix(server, gateway, running):
    server.client.execute_command("ACL", "SETUSER", "narrow", "on", ">pw", "+@all", "resetchannels")
    for login, advice in (
        (":wrong@", "did not let it in"),
        ("", "did not let it in"),
        ("narrow:pw@", "ACL SETUSER"),
    ):
        with pytest.raises(ConfigError, match=advice):
            running(gateway, RedisChannel(url=f"redis://{login}127.0.0.1:{server.port}", channel="changes"))


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\xff", b'{"tag": "order:1"}', b'{"tags": [1]}', b"[" * 100_000]
)
def test_a_malformed_message_means_the_whole_scope(data):
    assert changed_by(data) == Changed()


@given(st.binary() | st.text().map(lambda text: f'{{"tags": "{text}"}}'.encode()))
def test_no_message_is_ignored(data):
    assert changed_by(data).marks() != set()
