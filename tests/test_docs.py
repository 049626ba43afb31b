"""The README's snippets and those of the library's pages run, and no link is dead."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("name", ["README.md", "docs/reads.md", "docs/writes.md"])
def test_the_python_of_a_page_runs_in_order(name, tmp_path):
    snippets = blocks(ROOT / name, "python")
    assert snippets
    (tmp_path / "page.py").write_text("\n".join(snippets), encoding="utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


def test_every_toml_snippet_parses():
    parsed = [tomllib.loads(snippet) for page in PAGES for snippet in blocks(page, "toml")]
    assert parsed


def test_every_link_leads_to_a_file():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
