"""DOT, SVG and HTML of finished reports. Views compute nothing."""

from surgery.display import html_of
from surgery.drift.classification import Flips
from surgery.drift.histograms import Histogram
from surgery.drift.report import Drift, Layers
from surgery.drift.sensitivity import Sensitivity
from surgery.editing.diffing import Diff
from surgery.repair.healing.healing import Healing
from surgery.repair.healing.plan import HealPlan
from surgery.repair.precision.converting import Conversion
from surgery.repair.report import Rewriting
from surgery.repair.suggesting import Suggestions
from surgery.rules.library import RuleList
from surgery.targets.comparison import TargetComparison
from surgery.targets.offload import Offload
from surgery.views.diff import diff_card
from surgery.views.drift import drift_card, flips_card, layers_card
from surgery.views.markup import fragment
from surgery.views.offload import comparison_card
from surgery.views.overview import offload_html
from surgery.views.plots import histogram_card, sensitivity_card
from surgery.views.repairs import plan_html, report_card
from surgery.views.rewriting import left_card, rewriting_card, rules_card, suggestions_card

html_of.register(Diff, lambda diff: fragment(diff_card(diff)))
html_of.register(Drift, lambda drift: fragment(drift_card(drift)))
html_of.register(Flips, lambda flips: fragment(flips_card(flips)))
html_of.register(Offload, offload_html)
html_of.register(TargetComparison, lambda comparison: fragment(comparison_card(comparison)))
html_of.register(Layers, lambda layers: fragment(layers_card(layers)))
html_of.register(Sensitivity, lambda sensitivity: fragment(sensitivity_card(sensitivity)))
html_of.register(Histogram, lambda histogram: fragment(histogram_card(histogram)))
html_of.register(Rewriting, lambda report: fragment(rewriting_card(report), left_card(report)))
html_of.register(Suggestions, lambda suggestions: fragment(suggestions_card(suggestions)))
html_of.register(RuleList, lambda rules: fragment(rules_card(rules)))
html_of.register(Healing, lambda report: fragment(report_card(report)))
html_of.register(Conversion, lambda report: fragment(report_card(report)))
html_of.register(HealPlan, plan_html)
