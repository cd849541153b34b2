"""The search space: architectures as data, their valid changes and their yaml form."""
