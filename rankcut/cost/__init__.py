"""Cost estimates: FLOPs, parameters, file size and latency."""
