"""Schemathesis sends generated requests, valid and not, and checks each response against the document."""

import json
import subprocess
import sys

import pytest

from tests.server.serving import bearer

ADMIN = bearer("root", scope="freshcall:admin read write")
# A request that fits its schema can still be refused, as for a missing receipt or an unknown cursor.
# And tools take a number that comes as text, since models send such.
NOT_PROMISED = "positive_data_acceptance,negative_data_rejection"


@pytest.mark.parametrize("typed", [True, False])
def test_every_response_is_as_the_document_says(http, tmp_path, typed):
    http.post("/v1/tools/cancel_order", json={"order_id": "A1"}, headers=ADMIN)
    document = http.get("/openapi.json", headers=ADMIN if typed else None).json()
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    options = ["--url", http.url, "-H", f"Authorization: {ADMIN['Authorization']}", "--seed", "1"]
    options += [
        "--checks",
        "all",
        "--exclude-checks",
        NOT_PROMISED,
        "--phases",
        "coverage,fuzzing",
        "-n",
        "10",
    ]
    options += ["--suppress-health-check", "all", *([] if typed else ["--include-operation-id", "call"])]
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *options]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert f"Tested: {len(document['paths']) if typed else 1}" in ended.stdout
