"""Immutable graphs: their structure, weights, types, files and faults."""
