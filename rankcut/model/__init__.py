"""The network, its checkpoints and the patches to Ultralytics."""
