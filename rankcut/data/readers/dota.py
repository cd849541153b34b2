"""Read DOTA: one text file per image, with rows of `x1 y1 ... x4 y4 class difficult` in pixels."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rankcut.data.annotations import AnnotatedImage, Annotation, RawDataset, parse_split_name
from rankcut.data.class_names import ClassIndex, infer_class_names
from rankcut.data.images import IMAGE_DIRECTORY_NAMES, FileIndex, find_files
from rankcut.data.readers.parsing import PathsBySplit, read_label_lines
from rankcut.data.readers.postprocessing import report_difficult_objects
from rankcut.data.readers.regions import build_polygon
from rankcut.errors import InputError
from rankcut.files import read_header

DOTA_DIRECTORY = re.compile(r"labeltxt|annfiles", re.IGNORECASE)  # annfiles is MMRotate's name
LABEL_DIRECTORY = re.compile(r"label|annfiles", re.IGNORECASE)
HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
NUMBER = r"-?[\d.]+([eE][+-]?\d+)?"
NAMED_ROW = re.compile(rf"\s*({NUMBER}[ \t,;]+){{8}}(?!nan\b)[^\W\d]")
DIFFICULT_FLAG = re.compile(r"[012](\.0*)?")  # 2 marks an object that tiling truncated
SAMPLED_FILE_COUNT = 20  # in each directory, to detect the format


def find_label_files(splits: PathsBySplit) -> tuple[list[Path], list[Path]]:
    """Return the DOTA label files near the images of `splits`, and their other label files."""
    images = [image for images in splits.values() for image in images]
    image_directories = {image.parent for image in images}
    directories = image_directories | _list_label_directories(image_directories)
    files_by_directory = defaultdict(list)
    for file in sorted({file for path in directories for file in find_files(path, {".txt"})}):
        files_by_directory[file.parent].append(file)
    stems = {image.stem for image in images}
    dota_files, other_files = [], []
    for directory, files in files_by_directory.items():
        matched_files = [file for file in files if file.stem in stems]
        if not matched_files:
            continue
        has_dota_name = any(map(DOTA_DIRECTORY.match, (directory.name, directory.parent.name)))
        if has_dota_name or any(map(_has_dota_rows, matched_files[:SAMPLED_FILE_COUNT])):
            dota_files += files
        else:
            other_files += matched_files
    return dota_files, other_files


def _list_label_directories(image_directories: Iterable[Path]) -> set[Path]:
    """Return the label directories beside the nearest `images` ancestor of each directory."""
    parents = set()
    for directory in image_directories:
        ancestors = (directory, *directory.parents)
        matches = (path for path in ancestors if path.name.lower() in IMAGE_DIRECTORY_NAMES)
        parents.add(next(matches, directory).parent)
    siblings = (path for parent in parents for path in parent.glob("*/"))
    return {path for path in siblings if LABEL_DIRECTORY.match(path.name)}


def _has_dota_rows(file: Path) -> bool:
    text = read_header(file).decode("utf-8-sig", "replace")
    return bool(HEADER.match(text) or NAMED_ROW.match(text))


def add_labels(splits: PathsBySplit, label_files: list[Path], dataset: RawDataset) -> None:
    """Add the images of `splits` to `dataset`. Its class names default to those in the labels."""
    dataset.format = "dota"
    files_by_image = _match_label_files(splits, label_files, dataset)
    class_index = ClassIndex([_normalize_name(name) for name in dataset.names])
    difficult_count = 0
    for split, images in splits.items():
        if images and files_by_image.keys().isdisjoint(images):  # as DOTA's test set is published
            message = f"the {len(images)} {split} images, which have no DOTA label files"
            dataset.add_finding("dropped", images[0].parent, message)
            continue
        for image in images:
            lines = read_label_lines(image, files_by_image.get(image), dataset)
            objects = _parse_objects(lines, class_index, dataset)
            difficult_count += sum(is_difficult for _, is_difficult in objects)
            annotations = [annotation for annotation, _ in objects]
            dataset.add_image(split, AnnotatedImage(image, annotations))
    report_difficult_objects(difficult_count, label_files[0].parent, dataset)
    dataset.names = dataset.names or infer_class_names(dataset.iterate_class_names())


def _match_label_files(
    splits: PathsBySplit, label_files: list[Path], dataset: RawDataset
) -> dict[Path, Path]:
    """Return the label file of each image that has one."""
    images = sorted({image for images in splits.values() for image in images})
    root = Path(os.path.commonpath([*images, *label_files]))

    def get_directory_split(path: Path) -> str | None:
        return next(filter(None, map(parse_split_name, path.relative_to(root).parts[:-1])), None)

    # File names may repeat, so a label under `train_original` never matches an image under `val`.
    image_splits = {image: get_directory_split(image) for image in images}
    indices: dict[str | None, FileIndex] = {None: FileIndex(images)}
    for split in set(map(get_directory_split, label_files)) - {None}:
        indices[split] = FileIndex([path for path in images if image_splits[path] in (split, None)])
    files_by_image: dict[Path, Path] = {}
    for file in label_files:
        index = indices[get_directory_split(file)]
        if not index.find_for_label_file(file, ""):
            dataset.add_finding("dropped", file, "has no image of the same name in its split")
            continue
        image = dataset.resolve_image_for_label(file, "", index)
        if image and (previous := files_by_image.setdefault(image, file)) != file:
            raise InputError(f"Both {previous} and {file} are DOTA labels of {image}. Keep one.")
    return files_by_image


def _parse_objects(
    lines: list[tuple[str, str]], class_index: ClassIndex, dataset: RawDataset
) -> list[tuple[Annotation, bool]]:
    """Return the annotation and the difficult flag of each (location, text) pair in `lines`."""
    objects = []
    for location, line in lines:
        fields = [field for field in re.split(r"[\s,;\x1a]+", line) if field]
        if not fields or HEADER.match(line) or fields[0] == "#":
            continue
        try:
            polygon, label, is_difficult = _parse_row(fields)
            name = _get_class_name(label, class_index, dataset.names)
        except ValueError as error:
            dataset.add_finding("refused", location, str(error))
        else:
            region = build_polygon(zip(polygon[::2], polygon[1::2], strict=True))
            objects.append((region.to_annotation(name, location), is_difficult))
    return objects


def _parse_row(fields: list[str]) -> tuple[list[float], str, bool]:
    """Return the 8 coordinates, the class label and the difficult flag."""
    words = fields[8:]
    flag = float(words.pop()) if len(words) > 1 and DIFFICULT_FLAG.fullmatch(words[-1]) else 0
    is_number = [bool(re.fullmatch(NUMBER, field)) for field in fields]
    if not words or not all(is_number[:8]) or (len(words) > 1 and is_number[8]):
        expected = "8 coordinates, a class and an optional difficult flag"
        raise ValueError(f"a DOTA row needs {expected}, got {' '.join(fields)!r}")
    return [float(field) for field in fields[:8]], " ".join(words), flag != 0


def _get_class_name(label: str, class_index: ClassIndex, names: list[str]) -> str:
    if not names:
        return label
    index = class_index.find_index(_normalize_name(label))
    if index is None and label.isdecimal() and int(label) < len(names):
        index = int(label)
    if index is None:
        raise ValueError(f"class {label!r} is not among the {len(names)} `names` of the data yaml")
    return names[index]


def _normalize_name(name: str) -> str:
    """Equate DOTA's `storage-tank` with the `storage tank` of Ultralytics' data yaml."""
    return re.sub(r"[\s_-]+", " ", name)
