"""A server without an SDK, which says what `python scripted.py FILE` finds in that file, valid or not.

The file has the `tools` to list, and the `results` by tool or method. Without it the server exits, and while
it is empty the server stays silent.
"""

import json
import sys
import time
from pathlib import Path

script = Path(sys.argv[1])
if not script.exists():
    sys.exit(1)
while not script.read_text():
    time.sleep(0.02)

for request in map(json.loads, sys.stdin):
    with script.with_name("journal").open("a") as journal:
        print(json.dumps({"event": request["method"], "server": script.name, **request}), file=journal)
    said = json.loads(script.read_text())
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "prompts": {}}},
        "tools/list": {"tools": said["tools"]},
        **said["results"],
    }
    result = results.get(
        request["params"]["name"] if request["method"] == "tools/call" else request["method"]
    )
    if result == "exit":
        sys.exit(1)
    if result is not None:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
