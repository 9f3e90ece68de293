"""Samples, and onnxruntime sessions that take their weights by reference."""
