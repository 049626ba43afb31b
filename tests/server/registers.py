"""Configs for a gateway in front of `upstream.py`."""

import json
import sys

from tests.server.serving import ROOT, Program, jwt_table
from tests.server.upstream import ASSERTION_KEY

_CONFIG = """
name = "{name}"
store = "{store}"
secret = "a secret for tests"
{server}
{jwt}
[upstreams.registers]
{place}
[upstreams.registers.identity]
assertion = {{ secret = "{key}", audience = "registers" }}
{identity}
[upstreams.registers.tools]
get = {{ kind = "read", ttl = "1h", depends_on = ["register:{{key}}"] }}
put = {{ kind = "write", changes = ["register:{{key}}"] }}
order = {{ kind = "read", ttl = "1h", depends_on = ["order:{{key}}"] }}
hang = {{ kind = "read", ttl = "1h", timeout = "1s" }}
who_shared = {{ kind = "read", ttl = "1h", share = "tenant", vary = [] }}
who_public = {{ kind = "read", ttl = "1h", share = "public" }}
"""


def over_http(folder, **env):
    return Program("-m", "tests.server.upstream", "http", env={"FOLDER": str(folder), **env})


def config_in(folder, url=None, store="memory://", identity="", server="", limits=""):
    """Without `url`, the gateway starts the upstream itself."""
    command = json.dumps([sys.executable, "-m", "tests.server.upstream"])
    place = f"command = {command}\ncwd = '{ROOT}'\nenv = {{ FOLDER = '{folder}' }}"
    fields = {"name": folder.name, "store": store, "server": server, "jwt": jwt_table(), "key": ASSERTION_KEY}
    place = (f'url = "{url}/mcp"' if url else place) + f"\n{limits}"
    (folder / "freshcall.toml").write_text(_CONFIG.format(place=place, identity=identity, **fields))
    return folder / "freshcall.toml"


def journal(folder):
    return (folder / "journal").read_text().split() if (folder / "journal").exists() else []


def call(http, who, tool, operation_id=None, **arguments):
    headers = who | ({"Idempotency-Key": operation_id} if operation_id else {})
    return http.post(f"/v1/tools/{tool}", json=arguments, headers=headers)


def value(response):
    assert response.status_code == 200, response.text
    return response.json()["value"]["is"]
