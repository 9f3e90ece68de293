"""What each accelerator takes, and how its runtime cuts a model into subgraphs."""
