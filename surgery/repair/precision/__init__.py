"""to_precision(): the model as an accelerator computes it."""
