import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import ROOT, load, names

import surgery

HEAD = 'format = 1\naccepts = ["Conv", "Relu", "MaxPool"]\n'


@pytest.fixture
def profile(tmp_path):
    def write(text, name="npu"):
        (path := tmp_path / f"{name}.toml").write_text(text, encoding="utf-8", newline="")
        return path

    return write


def test_a_short_profile_describes_an_npu(tiny, profile):
    rule = '[rules.wide]\nops = ["Conv"]\nrequire = { W.batch = { max = 8 } }\n'
    rule += 'reason = "{W.batch} filters"'
    for text in (HEAD + rule, "\ufeff" + (HEAD + rule).replace("\n", "\r\n")):
        offload = tiny.offload(profile(text))
        assert [(node.name, node.reason) for node in offload.fallback] == [
            ("act", "not a supported operator"),
            ("conv2", "16 filters"),
        ]


def test_a_profile_extends_another(tiny, profile):
    profile(
        'format = 1\nextends = "tidl-9.2"\naccepts = ["HardSwish"]\n[limits]\nsubgraphs = 1', "base"
    )
    assert tiny.offload(profile('format = 1\nextends = "base.toml"')).offloaded == 5
    fewer = tiny.offload(profile('format = 1\nextends = "base.toml"\nrefuses = ["MaxPool"]'))
    assert (len(fewer.subgraphs), fewer.offloaded) == (1, 1)


def test_a_rule_in_python(tiny):
    target = surgery.target(
        "tidl-11.0", check=lambda node: node.shape[1] > 8 and "too many channels"
    )
    assert names(tiny.offload(target).fallback) == ["conv2", "relu"]


def test_a_pattern_is_taken_only_whole(profile):
    path = profile(HEAD + '[patterns.Swish]\nform = "Mul(x, Sigmoid(x))"')
    text = "g (float[4] x) => (float[4] y{}) {{ s = Sigmoid(x) y = Mul(s, x) }}"
    assert load(text.format("")).offload(path).offloaded == 2
    assert load(text.format(", float[4] s")).offload(path).offloaded == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# To do.", "is empty"),
        ('accepts = ["Conv"]', "`format` is missing"),
        ('format = "1"', "`format` must be a number, not the text '1'"),
        ("format = 0", "`format` must be 1, not 0"),
        ("format = 2", "`format` is 2, which needs a newer surgery"),
        ("format = 1", "`accepts` must list"),
        ("format = 1\naccepts = [Conv]", "not valid TOML.*line 2"),
        ('format = 1\naccepts = ["conv"]', "`accepts` lists 'conv'.*Did you mean 'Conv'"),
        (HEAD + "acepts = []", "`acepts` is not known. Did you mean 'accepts'"),
        (HEAD + 'extends = "tidl-9"', "`extends`.*Did you mean 'tidl-9.2'"),
        (HEAD + 'extends = "npu.toml"', "`extends` leads back to itself"),
        (HEAD + 'drops = ["rank"]', "`drops` lists 'rank'"),
        (HEAD + 'partitioner = "mine"', "`partitioner` cannot be 'mine'"),
        (HEAD + '[limits]\nsubgraphs = "8"', "`limits.subgraphs` must be a whole number"),
        (HEAD + '[rules.a]\nops = ["Add"]', "`rules.a.ops` lists Add"),
        (
            HEAD + '[rules.a]\nops = ["Conv"]\nwhen = { kernal = 3 }',
            "`rules.a.when`.*Did you mean 'kernel'",
        ),
        (
            HEAD + "[rules.a]\nwhen = { rank = { most = 3 } }",
            "`rules.a.when.rank.most` is not known",
        ),
        (HEAD + '[rules.a]\nwhen = "rank > 3"', "`rules.a.when` must be a table"),
        (HEAD + '[rules.a]\nreason = "{op.__class__}"', "`rules.a.reason` uses 'op.__class__'"),
        (HEAD + '[patterns.a]\nform = "Rellu(x)"', "`patterns.a.form`.*Did you mean 'Relu'"),
        (HEAD + "[patterns.a]\nform = \"Relu(__import__('os').abort())\"", "no operator, variable"),
        (HEAD + "#" * 2_000_000, "over 1 MB"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_reported_with_file_and_key(profile, text, complaint):
    with pytest.raises(surgery.TargetError, match=f"npu.toml.*{complaint}"):
        surgery.target(profile(text))


LINES = (ROOT / "surgery/targets/profiles/tidl-9.2.toml").read_text().splitlines()
VALUES = [
    "1",
    "-1",
    "true",
    '"x"',
    "[]",
    "[[1]]",
    "{}",
    "{ a = 1 }",
    "[{ rank = {} }]",
    "2000-01-01",
]
VALUES += [
    '{ kernel = { max = "op" } }',
    "{ op = { power_of_two = true } }",
    "{ rank = { not = { min = 1 } } }",
]


@given(
    st.sampled_from([at for at, line in enumerate(LINES) if " = " in line]), st.sampled_from(VALUES)
)
def test_any_wrong_value_is_an_error_or_works(tiny, tmp_path_factory, at, value):
    lines = [*LINES[:at], f"{LINES[at].partition(' = ')[0]} = {value}", *LINES[at + 1 :]]
    (path := tmp_path_factory.mktemp("fuzz") / "npu.toml").write_text("\n".join(lines))
    try:
        target = surgery.target(path)
    except surgery.TargetError:
        return
    assert tiny.offload(target).total == 5


@pytest.mark.parametrize(
    ("choices", "complaint"),
    [
        ({"chip": "tda4v"}, "Did you mean 'tda4v"),
        ({"bits": 4}, "8 or 16 bits"),
        ({"max_subgraphs": 17}, "from 1 to 16"),
        ({"deny": [3]}, "List operators"),
        ({"options": {"a": 1}}, "only real compilers"),
    ],
)
def test_a_wrong_choice_is_explained(choices, complaint):
    with pytest.raises(surgery.TargetError, match=complaint):
        surgery.target("tidl-11.0", **choices)
