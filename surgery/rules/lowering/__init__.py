"""Rules that spell a node in other operators, for targets that refuse it."""
