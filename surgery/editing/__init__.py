"""Finding, matching and rewriting. Every change to a graph goes through a `Draft`."""
