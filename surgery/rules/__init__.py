"""The rewrite library: exact and approximate rules, and the means to apply them."""
