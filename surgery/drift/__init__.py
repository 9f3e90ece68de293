"""Runs two versions on the same samples, and judges how far their numbers part."""
