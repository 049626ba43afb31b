"""The examples and the snippets of docs/frameworks.md run."""

import re
import runpy
from pathlib import Path

import pytest

from tests.integrations import on_langchain
from tests.integrations.on_openai_agents import Agents
from tests.integrations.on_pydantic_ai import Pydantic
from tests.integrations.script import Host, Script, call
from tests.test_docs import blocks

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["langchain_agent", "openai_agent", "pydantic_agent", "fastmcp_server"])
def test_an_example_tells_its_story(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    miss, hit, *rest = capsys.readouterr().out.splitlines()
    assert miss == "ann get_order: open" and re.match(rf"{miss} .*\[freshcall\] Reused result", hit)
    assert rest == ["bob get_order: open", "bob cancel_order: done", "ann get_order: cancelled"]


def test_the_pages_snippets_run_in_order():
    models = {
        "langchain": lambda script: on_langchain.Model(messages=iter([]), script=script, host=Host(None, [])),
        "openai_agents": lambda script: Agents(None, []).agent(script).model,
        "pydantic_ai": lambda script: Pydantic(None, []).agent(script).model,
    }
    names = {"__name__": __name__}
    for snippet in blocks(ROOT / "docs/frameworks.md", "python"):
        script = Script([call("get_order", order_id="A1") for _ in range(2)])
        if adapter := re.search(rf"integrations\.({'|'.join(models)}) ", snippet):
            names["model"] = models.pop(adapter[1])(script)
        exec(snippet, names)
        assert not adapter or (script.replies[1].is_hit and script.replies[1].receipt)
    assert not models
