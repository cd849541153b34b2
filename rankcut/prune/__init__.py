"""Structured pruning, block replacement and sensitivity estimation."""
