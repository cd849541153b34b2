"""The run directory: its journal, records, checkpoints and exported artifacts."""
