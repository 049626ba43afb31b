"""The official MCP conformance suite, directly and through the gateway, which must lose no check."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.serving import ROOT, Program, serve

INSTALLED = ROOT / ".servers" / "conformance"
CONFIG = """
store = "memory://"
[upstreams.fixtures]
url = "{url}/mcp"
[upstreams.fixtures.tools."test_*_content"]
kind = "read"
ttl = 60
"""


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    if not any(INSTALLED.glob("installed-*")):
        pytest.skip("the conformance suite is not installed; run .ci/install/conformance")
    config = tmp_path_factory.mktemp("conformance") / "freshcall.toml"
    with Program("-m", "tests.server.conformance_upstream", "http") as upstream:
        config.write_text(CONFIG.format(url=upstream.url))
        with serve("--config", config, "--no-auth") as gateway:
            yield upstream.url, gateway.url


def verdicts(release, options, url, folder):
    node = shutil.which("node", path=f"{INSTALLED / 'node' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    suite = INSTALLED / "node_modules" / release / "dist" / "index.js"
    subprocess.run(
        [node, suite, "server", "--url", f"{url}/mcp", "-o", folder, *options], capture_output=True
    )
    return [
        (
            re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.name),
            check["id"],
            check["status"],
            check.get("errorMessage"),
        )
        for file in folder.rglob("checks.json")
        for check in json.loads(file.read_text())
    ]


@pytest.mark.parametrize(
    ("release", "options", "least"),
    [
        ("stable", ["--suite", "all"], 40),
        ("next", ["--requirements", "2025-11-25"], 40),
        ("next", ["--requirements", "2026-07-28"], 100),
    ],
)
def test_the_gateway_loses_no_check(urls, tmp_path, release, options, least):
    with ThreadPoolExecutor() as pool:
        direct, through = pool.map(lambda url: verdicts(release, options, url, tmp_path / url[-5:]), urls)
    passed, kept = ({each[:2] for each in run if each[2] == "SUCCESS"} for run in (direct, through))
    print(f"{len(passed)} checks passed directly, and {len(kept)} through the gateway.")
    assert len(passed) >= least
    # A 2025 server may answer in JSON, as the gateway does, and then this check has no stream to look at.
    lost = {each for each in passed - kept if each[1] != "server-sse-streams-functional"}
    assert not lost, [each for each in through if each[:2] in lost]
    # Tasks are an extension, which neither the upstream nor the gateway offers.
    assert not [each for each in direct + through if each[2] == "FAILURE" and "-tasks-" not in each[0]]
