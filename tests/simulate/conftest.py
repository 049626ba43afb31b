import itertools
import tomllib

import pytest

from freshcall.gateway.config_file import parse_config
from freshcall.simulate import Log, replay_log
from tests.simulate.worlds import json_lines


@pytest.fixture
def log_of(tmp_path):
    """A log of one file for each content: bytes, text, or records for JSON Lines."""
    numbers = itertools.count()

    def saved(content):
        text = json_lines(content) if isinstance(content, list) else content
        path = tmp_path / f"log{next(numbers)}"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return lambda *contents, **options: Log(list(map(saved, contents)), **options)


@pytest.fixture
def replay(log_of):
    return lambda records, policy="", **options: replay_log(
        log_of(records, **options), parse_config(tomllib.loads(policy))
    )
