"""Metrics: AP and its confidence interval, divergence, rank, complexity and latency."""
