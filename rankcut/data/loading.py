"""Read a dataset in any supported format, validate it and detect its duplicates."""

import os
from dataclasses import replace
from pathlib import Path

from rankcut.data.annotations import SPLIT_NAMES, build_dataset
from rankcut.data.dataset import Dataset, Finding, Sample
from rankcut.data.duplicates import find_near_duplicates
from rankcut.data.geometry import LabelSpec
from rankcut.data.partition import partition_samples
from rankcut.data.readers.dispatch import read_annotations
from rankcut.data.splits import assign_splits
from rankcut.errors import InputError

VAL_FRACTION = 0.2  # of the training images, if the dataset has no validation split


def check_dataset(path: str | Path) -> Dataset:
    """Read and decode the dataset. Errors are returned as findings with the action "refused"."""
    dataset = _load_dataset(path, detect_near_duplicates=True)
    if not _get_errors(dataset):
        for message in _report_search_issues(dataset):
            dataset.findings.append(Finding("noted", str(path), message))
    return dataset


def read_dataset(
    path: str | Path, detect_near_duplicates: bool = True, label_spec: LabelSpec | None = None
) -> Dataset:
    """Read the dataset at `path`, and raise `InputError` if it is unusable.

    `label_spec` selects a task's labels; the default reads the boxes of any task. If
    `detect_near_duplicates` is false, only identical images count as duplicates.
    """
    dataset = _load_dataset(path, detect_near_duplicates, label_spec)
    raise_on_errors(dataset)
    return dataset


def raise_on_errors(dataset: Dataset) -> None:
    errors = _get_errors(dataset)
    if errors:
        hint = f" `rankcut check` lists all {len(errors)} errors." if len(errors) > 1 else ""
        raise InputError(f"{str(errors[0]).rstrip('.')}.{hint}")


def _get_errors(dataset: Dataset) -> list[Finding]:
    return [finding for finding in dataset.findings if finding.action == "refused"]


def _load_dataset(
    path: str | Path, detect_near_duplicates: bool, label_spec: LabelSpec | None = None
) -> Dataset:
    absolute_path = Path(os.path.abspath(Path(path).expanduser()))
    dataset = build_dataset(read_annotations(absolute_path, label_spec), label_spec)
    splits = {split: dataset.splits[split] for split in SPLIT_NAMES if dataset.splits.get(split)}
    near_duplicates = find_near_duplicates(splits) if detect_near_duplicates else {}
    dataset = replace(dataset, splits=splits, near_duplicates=near_duplicates)

    if not any(len(sample.boxes) for sample in splits.get("train", ())):
        message = "has no training boxes. Check the location of its labels"
        dataset.findings.append(Finding("refused", str(path), message))
    elif not _has_separate_val_split(splits):
        dataset = _create_val_split(dataset)
        message = (
            f"has no separate validation split, so {len(dataset.splits['val'])} training images "
            "were sampled for it with a fixed seed"
        )
        dataset.findings.append(Finding("split", str(path), message))
    dataset.findings.extend(_report_duplicates(dataset))
    return dataset


def _has_separate_val_split(splits: dict[str, list[Sample]]) -> bool:
    if "val" not in splits:
        return False
    return [sample.path for sample in splits["val"]] != [sample.path for sample in splits["train"]]


def _create_val_split(dataset: Dataset) -> Dataset:
    train, val = partition_samples(dataset.splits["train"], VAL_FRACTION, dataset.near_duplicates)
    splits = {"train": train, "val": val}
    if "test" in dataset.splits:
        splits["test"] = dataset.splits["test"]
    return replace(dataset, splits=splits, val_from_train=True)


def _report_duplicates(dataset: Dataset) -> list[Finding]:
    """Return a finding for each image that duplicates an image of an earlier split."""
    findings = []
    earlier_paths: dict[str, Path] = {}  # by pixel digest
    for samples in dataset.splits.values():
        for sample in samples:
            similar_digests = dataset.near_duplicates.get(sample.pixel_digest, ())
            similar_paths = [
                earlier_paths[digest] for digest in similar_digests if digest in earlier_paths
            ]
            if sample.pixel_digest in earlier_paths:
                reason = f"the same as {earlier_paths[sample.pixel_digest]}"
            elif similar_paths:
                reason = f"a near-duplicate of {min(similar_paths)}"
            else:
                continue
            findings.append(Finding("noted", str(sample.path), f"is not scored: it is {reason}"))
        earlier_paths |= {sample.pixel_digest: sample.path for sample in samples}
    return findings


def _report_search_issues(dataset: Dataset) -> list[str]:
    """Return why a search would reject the dataset or reassign its splits.

    `compare` and `apply` accept such a dataset unchanged.
    """
    try:
        notes = assign_splits(dataset).notes
    except InputError as error:
        return [f"a search will reject it. {error}"]
    messages = [f"for a search that trains its baseline: {note}" for note in notes]
    try:
        assign_splits(dataset, is_trained=True)
    except InputError as error:
        messages.append(f"a search from weights that were trained on it will reject it. {error}")
    return messages
