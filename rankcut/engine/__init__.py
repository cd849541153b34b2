"""Search execution: inputs, the baseline, trials, workers and held-out validation."""
