"""Every constraint of every profile has a node that it accepts and one that it does not."""

import dataclasses
import tomllib
from pathlib import Path

import pytest
from support.models import ROOT
from support.single_nodes import single_node

import surgery

PROFILES = ROOT / "surgery/targets/profiles"
RULES = [
    (path.stem, rule)
    for path in sorted(PROFILES.glob("*.toml"))
    for rule in surgery.target(path.stem).rules
]


def read_cases():
    sections = {}
    for line in Path(__file__).with_name("rule_cases.txt").read_text().splitlines():
        if line.startswith("["):
            section = sections[line.strip("[]")] = {}
        elif line and not line.startswith("#"):
            rule, *pair = line.split(" | ")
            section[rule] = pair
    return sections


CASES = read_cases()


def cases_for(profile, rule):
    while profile != "all" and rule not in CASES.get(profile, {}):
        profile = tomllib.loads((PROFILES / f"{profile}.toml").read_text()).get("extends", "all")
    return CASES[profile][rule]


def verdict(line, profile, only=None):
    model, choices = single_node(line)
    target = surgery.target(profile, **choices)
    offload = model.offload(dataclasses.replace(target, rules=only or target.rules))
    flagged = {"refused": offload.fallback, "uncertain": offload.uncertain}
    found = (
        (word, node.cause) for word, nodes in flagged.items() for node in nodes if node.name == "it"
    )
    return next(found, ("accepted", None))


@pytest.mark.parametrize(("profile", "name"), RULES)
def test_each_rule(profile, name):
    rule = surgery.target(profile).rules[name]
    good, bad = cases_for(profile, name)
    assert verdict(good, profile, {name: rule})[1] != name
    assert verdict(good, profile)[0] != "refused" or verdict(good, profile)[1] in (
        "alone",
        "no-compute",
    )
    assert verdict(bad, profile, {name: rule}) == (
        "uncertain" if rule.uncertain else "refused",
        name,
    )


@pytest.mark.parametrize("release", ["9.2", "10.1", "11.0", "11.2"])
@pytest.mark.parametrize(
    "line", ["Mul(2x4x8x8, 2x4x1x1)", "Mul(1x4x1x1, 1x4x8x8)", "Conv<group=4>(1x4x8x8, w4x1x5x5)"]
)
def test_squeeze_excite_and_depthwise_5x5_are_settled_in_every_release(release, line):
    assert verdict(line, f"tidl-{release}") == ("accepted", None)


def test_a_rule_for_some_chips_is_uncertain_until_one_is_named():
    model, _ = single_node("DepthToSpace<blocksize=2>(1x4x2x2)")
    assert "name your chip" in model.offload("tidl-9.2").uncertain[0].reason
