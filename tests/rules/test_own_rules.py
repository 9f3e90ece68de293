"""A mistake in a user's rule raises. A reason that is particular to the site is shown."""

import pytest
from support.models import load, ops

import surgery
from surgery.editing.patterns import Pattern

TARGET = "tidl-11.0"
ENTRIES = {
    "fit": lambda model, rule: model.fit(TARGET, rules=[rule]),
    "suggest": lambda model, rule: model.suggest(TARGET, rules=[rule]),
    "simplify": lambda model, rule: model.simplify(rules=[rule]),
    "apply": lambda model, rule: model.apply(rule),
}
each_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=list(ENTRIES))


def model_of(nodes="[odd] y = Acosh(x)"):
    return load(f"g (float[1,4] x) => (float[1,4] y) {{ {nodes} }}", opset=13)


@each_entry
@pytest.mark.parametrize(
    ("replacement", "cause"),
    [
        (lambda op, x: op.Sigmiod(x), "Did you mean 'Sigmoid'"),
        (lambda op, x: op.Elu(x, alhpa=1), "Did you mean 'alpha'"),
        (lambda op, x: op.Elu(x, alpha="one"), "'alpha' takes float"),
        (lambda op, x: op.Relu(x, x), "at most 1 input"),
        (lambda op, x: op.Add(x), "also needs B"),
        (lambda op, x: op.Relu, "Expected a tensor"),
        (lambda op, x: "Relu", "cannot hold 'Relu'"),
        (lambda op, x: (x, x), "returns 2 tensors in place of 1"),
        (lambda op, x: (), "returns 0 tensors in place of 1"),
        (lambda op, x: max(x, 0), "no truth value"),
        (lambda op, x: x.shpae, "AttributeError"),
        (lambda op, x, y: x, "missing a required argument: 'y'"),
        (lambda x: x, "must take `op` first"),
        (lambda op, x, *, alhpa: x, "no attribute 'alhpa'"),
    ],
)
def test_a_mistake_in_a_replacement_names_the_rule_the_node_and_the_cause(
    entry, replacement, cause
):
    with pytest.raises(surgery.EditError, match=f"'mine' has a mistake at Acosh 'odd': .*{cause}"):
        entry(model_of(), surgery.Rule("mine", "Acosh", replacement))


@each_entry
@pytest.mark.parametrize(
    ("matches", "cause"),
    [
        ("Acsoh", "Did you mean 'Acosh'"),
        (["Acosh", "relu"], "Did you mean 'Relu'"),
        (lambda op, x: op.Acsoh(x), "Did you mean 'Acosh'"),
        (lambda op, x: x, "returns an operator's result"),
        (Pattern(lambda op, x: op.Acosh(x), lambda x: x.shpae), "AttributeError"),
    ],
)
def test_a_mistake_in_what_a_rule_matches_is_refused(entry, matches, cause):
    with pytest.raises(surgery.EditError, match=f"'mine' has a mistake: .*{cause}"):
        entry(model_of(), surgery.Rule("mine", matches, lambda op, x: x))


def test_a_mistake_shows_in_a_rule_that_waits_for_another_opset_or_for_a_budget():
    for settings in ({"opset": 14}, {"exact": False}):
        rule = surgery.Rule("mine", "Acosh", lambda op, x: op.Sigmiod(x), **settings)
        with pytest.raises(surgery.EditError, match="Sigmiod"):
            model_of().fit(TARGET, rules=rule)


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (lambda op, x: op.Mish(x), "Mish needs opset 18"),
        (lambda op, x: op.Reshape(x, [1, 4], allowzero=1), "no parameter 'allowzero' at this"),
        (lambda op, x: op.Not(x), "Not does not fit here"),
        (lambda op, x: op.Transpose(x), r"gives float32\[4,1\] in place of float32\[1,4\]"),
    ],
)
def test_a_reason_that_is_particular_to_the_site_is_shown(replacement, reason):
    model, rule = model_of(), surgery.Rule("mine", "Acosh", replacement)
    with pytest.raises(surgery.EditError, match=f"at Acosh 'odd': .*{reason}") as refusal:
        model.apply(rule)
    [suggestion] = model.suggest(TARGET, rules=rule)
    assert str(refusal.value).endswith(f"but {suggestion.advice}")
    assert suggestion.advice in model.fit(TARGET, rules=rule).report.notes


def test_the_reason_is_noted_where_a_rule_applies_only_elsewhere():
    model = model_of("h = Cast<to = 11>(x) [odd] i = Neg(h) j = Cast<to = 1>(i) y = Neg(j)")
    rule = surgery.Rule("mine", "Neg", lambda op, x: x * -1, dtypes=["float32"])
    for edited in (model.apply(rule), model.simplify(rules=rule)):
        [note] = edited.report.notes
        assert note == "mine does not apply at Neg 'odd': it is for float32, not float64."


def test_a_rule_that_returns_none_just_declines():
    fitted = model_of().fit(TARGET, rules=surgery.Rule("mine", "Acosh", lambda op, x: None))
    assert "No rule helps" in str(fitted.report)
    assert "mine" not in str(fitted.report)


def test_a_rule_for_two_inputs_passes_over_a_node_with_three():
    model = model_of("a = Sum(x, x) b = Neg(a) y = Sum(x, a, b)")
    rule = surgery.Rule("mine", "Sum", lambda op, a, b: a + b)
    assert ops(model.apply(rule)) == ["Add", "Neg", "Sum"]


def test_a_rule_may_match_a_custom_operator_that_the_model_lacks():
    rule = surgery.Rule("mine", "com.example.Odd", lambda op, x, *, gain: x * gain)
    assert ops(model_of().simplify(rules=rule)) == ["Acosh"]
