"""What earlier versions left in Redis must open whole.

`python -m tests.stores.test_redis_sample` writes the sample of a new format.
"""

import json

import pytest

from freshcall.core.errors import WrongStore
from freshcall.stores.redis.scripts import FORMAT
from tests.redis_servers import PATIENT, Server
from tests.stores.history import SAMPLES, assert_whole, make_history, open_shop


def contents(client):
    """Hashes and sorted sets, with each byte as the character of that number."""

    def members(key):
        if client.type(key) == b"hash":
            return {
                name.decode("latin-1"): value.decode("latin-1") for name, value in client.hgetall(key).items()
            }
        return {name.decode("latin-1"): score for name, score in client.zrange(key, 0, -1, withscores=True)}

    return {key.decode(): members(key) for key in sorted(client.keys("freshcall:{shop}:*"))}


def restore(client, keys):
    for key, members in keys.items():
        for name, value in members.items():
            if isinstance(value, str):
                client.hset(key, name.encode("latin-1"), value.encode("latin-1"))
            else:
                client.zadd(key, {name.encode("latin-1"): value})


def sample(version):
    return json.loads((SAMPLES / f"redis-{version}.json").read_text("ascii"))


@pytest.mark.parametrize("flavor", ["redis", "valkey"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_whole(version, flavor):
    stored, runs = sample(version), []
    with Server(flavor=flavor) as server:
        restore(server.client, stored["keys"])
        with open_shop(f"{server.url}?{PATIENT}", runs) as gateway:
            assert gateway.stats()["refund"]["executed"] == 5
            assert_whole(gateway, runs, stored["receipt"])


def test_a_newer_format_is_refused_and_left_alone():
    keys = sample(FORMAT)["keys"]
    keys["freshcall:{shop}:head"]["format"] = str(FORMAT + 1)
    with Server() as server:
        restore(server.client, keys)
        with pytest.raises(WrongStore, match=f"format {FORMAT + 1}, which is newer than {FORMAT}; upgrade"):
            open_shop(f"{server.url}?{PATIENT}", [])
        assert contents(server.client) == keys


if __name__ == "__main__":
    with Server() as server:
        with open_shop(f"{server.url}?{PATIENT}", []) as gateway:
            receipt = make_history(gateway)
        with (SAMPLES / f"redis-{FORMAT}.json").open("x", encoding="ascii") as file:
            print(json.dumps({"receipt": receipt, "keys": contents(server.client)}, indent=1), file=file)
