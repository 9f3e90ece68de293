import inspect
import re
import shlex
from functools import cached_property

import pytest
from support.models import ROOT

import surgery
from surgery.cli.main import main
from surgery.display import Report
from surgery.graph.inspection import NodeView, TensorView

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# test_install.py runs these, but for the last, which runs this.
SETTING_UP = {"pip install .", "surgery lab", "make demo", "make test"}
BLOCK = re.compile(r"^```(python|toml|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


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
    monkeypatch.setenv("TQDM_MININTERVAL", "2")
    for line in (line for kind, text in blocks if kind == "sh" for line in text.splitlines()):
        program, *words = shlex.split(line, comments=True)
        if " ".join([program, *words]) not in SETTING_UP:
            assert (program, main(words)) == ("surgery", int("# Exit 1" in line)), line


def test_no_code_block_escapes_that_test():
    for page in PAGES:
        text = page.read_text("utf-8")
        assert text.count("```") == 2 * len(BLOCK.findall(text)), page.name


def test_every_public_name_has_a_docstring():
    exported = [getattr(surgery, name) for name in surgery.__all__]
    classes = [each for each in exported if inspect.isclass(each)]
    classes += [NodeView, TensorView, *Report.__subclasses__()]
    members = (
        (f"{owner.__name__}.{name}", getattr(member, "func", member))
        for each in classes
        for owner in each.__mro__
        if owner.__module__.startswith("surgery")
        for name, member in vars(owner).items()
        if name[0] != "_" and (callable(member) or isinstance(member, property | cached_property))
    )
    named = [*((each.__name__, each) for each in (*exported, *classes)), *members]
    assert sorted({name for name, each in named if not each.__doc__}) == []


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "notebooks/README.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
