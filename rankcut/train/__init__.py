"""Baseline training and knowledge distillation."""
