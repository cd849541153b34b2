"""Locate the annotation files and images of a COCO dataset, and assign the files to splits."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rankcut.data.annotations import SPLIT_NAMES, RawDataset, parse_split_name
from rankcut.data.images import FileIndex, find_files
from rankcut.data.readers.parsing import MAX_EXPORT_BYTES
from rankcut.errors import InputError
from rankcut.files import read_header, read_json

SIGNATURE = r'(?s)\A\s*\{(?!.*"(shapes|imagePath)"\s*:).*"(file_name|categories|category_id)"\s*:'
OTHER_TASK_PREFIXES = ("captions", "image_info", "panoptic", "stuff")
KEYPOINTS_PREFIX = "person_keypoints"  # in the official layout these are beside `instances`


class AnnotationFile(NamedTuple):
    path: Path
    split: str
    is_primary: bool  # a secondary file adds only images that no primary file lists


def list_json_files(root: Path) -> list[Path]:
    """Return the json files in `root` and its subdirectories that may hold object annotations."""
    files = find_files(root, {".json"})
    files = [file for file in files if len(file.relative_to(root).parts) <= 2]
    excluded = (*OTHER_TASK_PREFIXES, "notes.json")  # notes.json is in Label Studio's YOLO export
    return [file for file in files if not file.name.startswith(excluded)]


def get_root(path: Path) -> Path:
    """Return the dataset directory of `path`, which is an annotation file or that directory."""
    if path.is_dir():
        return path
    is_nested = path.parent.name.lower() == "annotations" or parse_split_name(path.parent.name)
    return path.parent.parent if is_nested else path.parent


def select_files(path: Path, has_keypoints: bool, dataset: RawDataset) -> list[AnnotationFile]:
    """Return the files to read for `path`, primary files first, and report the others.

    A json file that is named for a split selects the files of the other splits too.
    """
    root = get_root(path)
    if path.is_file() and not _get_split(path, root):
        return [AnnotationFile(path, "train", is_primary=True)]
    json_files = list_json_files(root)
    coco_files = [file for file in json_files if _is_coco(file)]
    splits = {_get_split(file, root) for file in coco_files} | {None}
    for file in json_files:
        if _get_split(file, root) not in splits:  # parse it, so that a corrupt split is an error
            content = read_json(file, MAX_EXPORT_BYTES)
            if isinstance(content, dict) and {"images", "annotations"} & set(content):
                coco_files.append(file)
            else:
                dataset.add_finding("dropped", file, "is not a COCO annotation file")
    candidates = coco_files or json_files[:1]
    task_files = [f for f in candidates if f.name.startswith(KEYPOINTS_PREFIX) == has_keypoints]
    selected = _assign_splits(task_files or candidates, root)
    if path.is_file() and path not in [file.path for file in selected]:
        selected = [AnnotationFile(path, "train", is_primary=True)]
    for file in sorted(set(coco_files) - {file.path for file in selected}):
        message = "is not read, because it is for another task or its name contains no split"
        dataset.add_finding("dropped", file, message)
    return selected


def _is_coco(file: Path) -> bool:
    return bool(re.search(SIGNATURE, read_header(file).decode("utf-8-sig", "ignore")))


def _get_split(file: Path, root: Path) -> str | None:
    directory_split = parse_split_name(file.parent.name) if file.parent != root else None
    return parse_split_name(file.stem) or directory_split


def _get_subset(file: Path) -> str:
    """Return the subset in a file name such as CVAT's `instances_default.json`."""
    return re.sub(f"^(instances|{KEYPOINTS_PREFIX})_", "", file.stem)


def _assign_splits(files: list[Path], root: Path) -> list[AnnotationFile]:
    """Assign `files` to splits by name.

    A file without a split name is training data if it is a CVAT subset, or if no file is named
    for the training split.
    """

    def is_cvat_subset(file: Path) -> bool:
        subset = _get_subset(file)
        return subset == "default" or (root / "images" / subset).is_dir()

    primary: dict[str, Path] = {}
    secondary, unnamed = [], []
    for file in files:
        split = _get_split(file, root)
        if split not in SPLIT_NAMES:
            unnamed.append(file)
        elif primary.setdefault(split, file) != file:
            if not (is_cvat_subset(file) and is_cvat_subset(primary[split])):
                raise InputError(
                    f"Both {primary[split]} and {file} could be the {split} labels. Keep one."
                )
            secondary.append(AnnotationFile(file, split, is_primary=False))
    if len(files) == 1 and unnamed:
        return [AnnotationFile(files[0], "train", is_primary=True)]
    if "train" not in primary and len(unnamed) > 1 and not all(map(is_cvat_subset, unnamed)):
        raise InputError(
            f"Both {unnamed[0]} and {unnamed[1]} could be the train labels. "
            "Pass the path of one of them."
        )
    for file in unnamed:
        if "train" not in primary or is_cvat_subset(file):
            secondary.append(AnnotationFile(file, "train", is_primary=False))
    splits = [split for split in SPLIT_NAMES if split in primary]
    return [AnnotationFile(primary[split], split, is_primary=True) for split in splits] + secondary


def locate_images(names: list[str], file: AnnotationFile, root: Path) -> list[Path]:
    """Return the path of each image in `names`, or its expected path if it does not exist."""
    parent = file.path.parent
    subsets = _get_subset(file.path), file.path.stem.rpartition("_")[2]
    subsets_and_splits = (*subsets, *SPLIT_NAMES[file.split])
    candidates = [base / name for name in subsets_and_splits for base in (root, root / "images")]
    candidates += [parent, parent / "images", root / "images", root]
    directories = [directory for directory in candidates if directory.is_dir()]
    bases = [next((d for d in directories if (d / name).is_file()), None) for name in names]
    counts = Counter(bases)
    # A missing image is reported in the directory that contains most of the other images.
    default = max(directories, key=lambda d: (counts[d], d.name.lower() != "annotations"))
    index = FileIndex([] if all(bases) else find_files(root))

    def find_moved_image(name: str) -> Path:
        file_name = name.rpartition("/")[2]
        matches = [match for match in index.find_by_name(name) if match.name == file_name]
        return matches[0] if len(matches) == 1 else default / name

    pairs = zip(bases, names, strict=True)
    return [base / name if base else find_moved_image(name) for base, name in pairs]
