"""Searches that use rules, targets and drift together: simplify() and fit()."""
