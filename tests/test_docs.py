import re

import pytest
from support.models import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A TOML block is a file, named by its first line. Python blocks share their variables."""
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for text in (text for language, text in blocks if language == "toml"):
        (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text, "utf-8")
    source = "\n".join(text for language, text in blocks if language == "python")
    (script := tmp_path / "page.py").write_text(source, "utf-8")
    exec(compile(source, script, "exec"), {})


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
