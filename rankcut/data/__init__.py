"""Datasets: loading, splits, duplicate detection, the image cache and augmentation."""
