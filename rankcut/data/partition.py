"""Partition images so that duplicates and near-duplicates stay in the same subset."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable

from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rankcut.data.dataset import NearDuplicates, Sample
from rankcut.data.duplicates import get_natural_sort_key

# Independent of the run's seed: a baseline from one run must get the same validation images in
# the next run.
SPLIT_SEED = 0
# The size limit of a group is the larger of these two, so a long video becomes several groups.
MAX_GROUP_FRACTION = 0.05
MIN_GROUP_SIZE_LIMIT = 12


def partition_samples(
    samples: list[Sample], fraction: float, near_duplicates: NearDuplicates
) -> tuple[list[Sample], list[Sample]]:
    """Select about `fraction` of `samples` at random, and return (remaining, selected)."""
    groups = {min(group): group for group in _group_duplicates(samples, near_duplicates)}
    selected_keys = random.Random(SPLIT_SEED).sample(sorted(groups), round(len(groups) * fraction))
    selected_digests = {digest for key in selected_keys for digest in groups[key]}
    remaining = [sample for sample in samples if sample.pixel_digest not in selected_digests]
    selected = [sample for sample in samples if sample.pixel_digest in selected_digests]
    return remaining, selected


def _group_duplicates(samples: list[Sample], near_duplicates: NearDuplicates) -> list[list[str]]:
    """Return groups of pixel digests: connected components, split by file name if too large."""
    samples_by_digest = {sample.pixel_digest: sample for sample in samples}
    max_size = max(math.ceil(MAX_GROUP_FRACTION * len(samples_by_digest)), MIN_GROUP_SIZE_LIMIT)
    groups = []
    for component in _find_components(list(samples_by_digest), near_duplicates):
        component.sort(key=lambda digest: get_natural_sort_key(samples_by_digest[digest]))
        for start in range(0, len(component), max_size):
            groups.append(component[start : start + max_size])
    return groups


def _find_components(digests: list[str], near_duplicates: NearDuplicates) -> list[list[str]]:
    """Return the connected components of the near-duplicate graph, restricted to `digests`."""
    indices = {digest: index for index, digest in enumerate(digests)}
    adjacency = sparse.lil_array((len(digests), len(digests)), dtype=bool)
    for digest, index in indices.items():
        for neighbor in near_duplicates.get(digest, ()):
            if neighbor in indices:
                adjacency[index, indices[neighbor]] = True
    _, labels = connected_components(adjacency.tocsr(), directed=False)
    components = defaultdict(list)
    for digest, label in zip(digests, labels, strict=True):
        components[label].append(digest)
    return list(components.values())


def exclude_duplicates(
    samples: Iterable[Sample], references: Iterable[Sample], near_duplicates: NearDuplicates
) -> list[Sample]:
    """Return the `samples` that have no duplicate or near-duplicate in `references`."""
    reference_digests = {reference.pixel_digest for reference in references}
    return [
        sample
        for sample in samples
        if sample.pixel_digest not in reference_digests
        and reference_digests.isdisjoint(near_duplicates.get(sample.pixel_digest, ()))
    ]
