"""Damaged files must give a result or a SurgeryError, never another exception."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.models import ROOT

import surgery

TOKEN = re.compile(r'"[^"\n]*"|[\w.-]+|\s+|.', re.DOTALL)
ODD = [*"[]{}(),=.\"'\n\0\\#*-;\t ", "", "0", "-1", "1e999", "nan", "inf", "9" * 5000, "true", "²"]
ODD += ['""', "[]", "{}", "[[]]", "\ufeff", "\udcff", "1979-05-27", "_op", "lambda", "Conv()"]
PROFILES = [path.read_text("utf-8") for path in sorted(ROOT.glob("surgery/targets/profiles/*"))]
SIZES = [150, pytest.param(3000, marks=pytest.mark.full)]


@st.composite
def damaged(draw, *texts):
    """Replace or repeat a few tokens, mostly with others of the same look, so that it parses."""
    tokens = TOKEN.findall(draw(st.sampled_from(texts)))
    generator = draw(st.randoms(use_true_random=True))
    for _ in range(generator.randint(1, 3)):
        at = generator.choice([at for at, token in enumerate(tokens) if token.strip()])
        is_quoted, inner = tokens[at].startswith('"'), TOKEN.findall(tokens[at][1:-1])
        alike = [
            t for t in tokens if t.startswith('"') == is_quoted and t[:1].isalnum() != is_quoted
        ]
        new = generator.choice(generator.choice([ODD, alike or ODD]))
        if is_quoted and inner and generator.random() < 0.3:
            inner[generator.randrange(len(inner))] = new.strip('"')
            new = f'"{"".join(inner)}"'
        tokens[at] = generator.choice([new, new, new, tokens[at] + new])
    return "".join(tokens).encode("utf-8", "surrogateescape")


def fuzz(count, files, read):
    outcomes = set()

    @settings(max_examples=count)
    @given(files)
    def one(content):
        try:
            read(content)
            outcomes.add("read")
        except surgery.SurgeryError:
            outcomes.add("refused")

    one()
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("count", SIZES)
def test_profiles(count, fashion, tmp_path):
    def read(content):
        (path := tmp_path / "npu.toml").write_bytes(content)
        offload = fashion.offload(path)
        assert offload.total == len(fashion.nodes)
        assert offload.summary in str(offload)
        with contextlib.suppress(surgery.TargetError):
            offload.tidl_options()

    fuzz(count, damaged(*PROFILES), read)


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("name", ["allowedNode.txt", "graphvizInfo.txt"])
def test_tidl_artefacts(count, name, tiny, tmp_path):
    rest = "outputAdjNodes 0 inputAdjNodes 0 additionalOutput 0 diagInfo SUPPORTED: yes"
    lines = (f"{at} {node.name} {node.op} {rest}\n" for at, node in enumerate(tiny.nodes))
    clean = {"allowedNode.txt": "2\n2\n0\n1\n2\n3\n4\n", "graphvizInfo.txt": f"5\n{''.join(lines)}"}
    for each, text in clean.items():
        (tmp_path / each).write_text(text)

    def read(content):
        (tmp_path / name).write_bytes(content)
        assert tiny.offload(artifacts=tmp_path).total == 5

    fuzz(count, damaged(clean[name]), read)


@pytest.mark.parametrize("count", SIZES)
def test_labels(count, tmp_path):
    for name in "abc":
        Image.new("L", (4, 4)).save(tmp_path / f"{name}.png")

    def read(content):
        (tmp_path / "labels.csv").write_bytes(content)
        labels = surgery.images(tmp_path).labels
        assert [label.shape for label in labels] == [(1,)] * 3
        assert min(labels) >= 0

    tables = 'Photos\nfile,label,note\n"a.png",1,x\nb.png,2,\nc.png,3,"y"\n', "1;a\n2;b\n3;c"
    fuzz(count, damaged(*tables), read)
