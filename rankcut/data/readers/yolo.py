"""Read the configuration of a YOLO dataset: a data yaml, or else a plain list of class names."""

import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from rankcut.data.annotations import SPLIT_NAMES, RawDataset, infer_split
from rankcut.data.images import find_files
from rankcut.data.readers.parsing import MAX_LABEL_BYTES, PathsBySplit, group_by_split
from rankcut.data.readers.yolo_files import report_unread_files
from rankcut.data.readers.yolo_labels import read_label_files
from rankcut.data.readers.yolo_paths import find_split_images
from rankcut.data.skeleton import parse_yaml_skeleton
from rankcut.errors import InputError
from rankcut.files import read_text, read_yaml

NULL_VALUES = ("", "~", "null", "None")
CLASS_LIST_FILENAMES = (
    "classes.txt",  # Label Studio and labelImg
    "obj.names",  # CVAT
    "_darknet.labels",  # Roboflow
)


def read_config(path: Path) -> tuple[RawDataset, PathsBySplit]:
    """Return the settings and findings of a data yaml, and the image paths of each split."""
    # BaseLoader keeps every value a string, so that a class named `no` or `007` keeps its name.
    content = read_yaml(path, yaml.BaseLoader)
    config = {key.strip().lower(): value for key, value in content.items()}
    dataset = RawDataset("yolo", _parse_class_names(path, config))
    if "kpt_shape" in config:
        dataset.skeleton = parse_yaml_skeleton(path, config)
    if "download" in config:
        dataset.add_finding("noted", path, "its `download` entry is never run")
    _validate_channels(path, config, dataset)

    root = str(config.get("path", ""))
    splits, directories = {}, []
    for split in SPLIT_NAMES:
        entries = _get_split_entries(path, config, split, dataset)
        if split == "train":
            entries += _get_unassigned_subsets(path, config, dataset)
        images = []
        for entry in entries:
            source, source_images = find_split_images(path, root, split, entry, dataset)
            images += source_images
            if source and source.is_dir():
                directories.append(source)
        splits[split] = _deduplicate_images(images, split, dataset)
    report_unread_files(directories, itertools.chain(*splits.values()), dataset)
    return dataset, splits


def read_yolo_directory(root: Path, class_lists: list[Path]) -> RawDataset:
    """Read an export that has no data yaml. Directory names determine the splits."""
    names = _read_class_list(class_lists[0])
    for class_list in class_lists[1:]:
        if _read_class_list(class_list) != names:
            raise InputError(
                f"{class_lists[0]} and {class_list} list different classes. Make them identical."
            )
    splits = group_by_split(find_files(root), root)
    if not splits:
        raise InputError(
            f"{root} contains labels but no images. Export it with its images, or copy them there."
        )
    dataset = RawDataset("yolo", names)
    read_label_files(splits, dataset)
    report_unread_files([root], itertools.chain(*splits.values()), dataset)
    return dataset


def _read_class_list(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, MAX_LABEL_BYTES).strip().splitlines()]


def _parse_class_names(path: Path, config: dict[str, Any]) -> list[str]:
    names = config.get("names")
    nc = config.get("nc", "")
    class_count = "" if nc in NULL_VALUES else re.sub(r"\.0*$", "", str(nc))
    if isinstance(names, dict):
        names = _order_names_by_key(path, names)
    elif (not names or names in NULL_VALUES) and class_count.isdecimal() and len(class_count) < 6:
        names = [f"class_{index}" for index in range(int(class_count))]  # Ultralytics' default
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{path} must list the class names, such as `names: [dent, crack]`.")
    if class_count and class_count != str(len(names)):
        raise InputError(
            f"{path} has `nc: {class_count}` but lists {len(names)} names. Fix `nc` or `names`."
        )
    return names


def _order_names_by_key(path: Path, names: dict[str, Any]) -> list[Any]:
    """Return the names by class index. Like Ultralytics, reject indices that leave a gap."""
    names_by_index = {int(key): name for key, name in names.items() if key.strip().isdecimal()}
    if missing := set(range(len(names))) - set(names_by_index):
        raise InputError(
            f"{path}: the keys of `names` must be 0 to {len(names) - 1}, but {min(missing)} is "
            "missing. Name every class index, including unused ones."
        )
    return [names_by_index[index] for index in range(len(names))]


def _validate_channels(path: Path, config: dict[str, Any], dataset: RawDataset) -> None:
    channels = config.get("channels", "")
    if channels == "1":
        message = "has `channels: 1`; the images are decoded with 3 channels"
        dataset.add_finding("noted", path, message)
    elif channels not in ("3", *NULL_VALUES):
        raise InputError(
            f"{path} has `channels: {channels}`, but only models with 3 input channels are "
            "supported. Convert the images to RGB and remove that line."
        )


def _get_split_entries(
    path: Path, config: dict[str, Any], split: str, dataset: RawDataset
) -> list[str]:
    """Return the paths under the first key of `split` that has any, and report its other keys."""
    entries_by_key = {}
    for key in SPLIT_NAMES[split]:
        value = config.get(key, [])
        values = value if isinstance(value, list) else [value]
        if entries := [str(entry) for entry in values if entry not in NULL_VALUES]:
            entries_by_key[key] = entries
    if not entries_by_key:
        return []
    first_key, *other_keys = entries_by_key
    for key in other_keys:
        if entries_by_key[key] != entries_by_key[first_key]:
            message = f"`{key}` is ignored, because `{first_key}` is set"
            dataset.add_finding("dropped", path, message)
    return entries_by_key[first_key]


def _get_unassigned_subsets(path: Path, config: dict[str, Any], dataset: RawDataset) -> list[str]:
    """Return the list files of CVAT's `<subset>: <subset>.txt` entries that name no split.

    CVAT writes each subset to images/<subset>. Any other list may overlap the validation images.
    """
    subsets = []
    for key, value in config.items():
        if str(value).lower() != f"{key}.txt" or key in itertools.chain(*SPLIT_NAMES.values()):
            continue
        if infer_split([key]) == "train" and (path.parent / "images" / Path(value).stem).is_dir():
            dataset.add_finding("noted", path, f"{value} is read as training images")
            subsets.append(value)
        else:
            message = f"{value} is ignored. List it under train, val or test"
            dataset.add_finding("dropped", path, message)
    return subsets


def _deduplicate_images(images: list[Path], split: str, dataset: RawDataset) -> list[Path]:
    counts = Counter(images)
    for image, count in counts.items():
        if count > 1:
            message = f"is listed {count} times in {split}; kept it once"
            dataset.add_finding("dropped", image, message)
    return list(counts)
