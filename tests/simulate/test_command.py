import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOG = "shop_log.jsonl"


@pytest.fixture
def freshcall(tmp_path):
    shutil.copy(ROOT / "examples" / LOG, tmp_path)

    def run(*arguments, code=0, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [sys.executable, "-m", "freshcall", *arguments]
        done = subprocess.run(command, cwd=tmp_path, text=True, env=os.environ | {"TERM": "xterm"}, **streams)
        assert done.returncode == code, done.stderr
        return done

    return run


def test_the_docs_page_from_a_log_to_a_passing_check(freshcall, tmp_path):
    page, config = (ROOT / "docs/simulate.md").read_text(), tmp_path / "freshcall.toml"
    printed = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            if "freshcall check" in block:
                config.write_text(config.read_text().replace('mode = "shadow"', 'mode = "on"'))
            printed += [freshcall(*shlex.split(line)[1:]).stdout for line in block.splitlines()]
        elif block.startswith("[upstreams"):
            config.write_text(config.read_text() + block.replace('"python"', json.dumps(sys.executable)))
        elif language == "toml":
            assert block in config.read_text()
        else:
            careless = re.sub(r"changes = .*", "changes = []", config.read_text(), count=1)
            (tmp_path / "careless.toml").write_text(careless)
            assert block in freshcall("simulate", LOG, "--config", "careless.toml").stdout
    references = re.findall(r"^\| ([a-z ]+) \|.*\| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    assert len(references) == 3
    assert all(re.search(r"\s+".join(row), printed[0]) for row in references)
    assert re.search(r"Right hits\s+47 .*\nWrong hits\s+0", printed[1])
    assert "get_order" in (tmp_path / "report.html").read_text()
    assert "0 (of 1 would-be hits)" in printed[-2]
    assert printed[-1].startswith("Passed")


def test_json_from_standard_input_with_bad_lines(freshcall, tmp_path):
    done = freshcall("simulate", "-", "--json", input=(tmp_path / LOG).read_text() + "oops\n" * 25, code=2)
    report = json.loads(done.stdout)
    assert [report[name] for name in ("calls", "hits", "wrong_hits", "oracle_hits")] == [99, 0, 0, 48]
    assert [bad["line"] for bad in report["bad_lines"]] == list(range(31, 56))
    assert "line 31: is not JSON" in done.stderr
    assert done.stderr.endswith(": 51-55\n")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([LOG, "--suggest", "mine.toml"], "mine.toml exists"),
        ([LOG, "--suggest", LOG, "--force"], "would be overwritten"),
        ([LOG, "--html", "mine.toml", "--config", "mine.toml"], "would be overwritten"),
        ([LOG, "--suggest", "mine.toml", "--force", "--config", "mine.toml"], "would be overwritten"),
        ([LOG, "--suggest", "new.toml", "--html", "mine.toml", "-c", "mine.toml"], "would be overwritten"),
        ([LOG, "missing.jsonl"], "missing.jsonl: No such file"),
        ([LOG, "--suggest", "no/such.toml"], "No such file"),
        (["mine.toml", "--suggest", "new.toml"], "holds no tool call"),
    ],
)
def test_a_mistake_is_named_and_no_file_changes(freshcall, tmp_path, arguments, complaint):
    (tmp_path / "mine.toml").write_text('name = "mine"')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert complaint in freshcall("simulate", *arguments, code=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_terminal_gets_a_progress_bar(freshcall):
    screen, terminal = pty.openpty()
    report = freshcall("simulate", LOG, "--json", stderr=terminal).stdout
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, suppress(OSError):
        while chunk := output.read(4096):
            shown += chunk
    assert re.search(rb"Replaying.*100%", shown)
    assert json.loads(report)["calls"] == 99
