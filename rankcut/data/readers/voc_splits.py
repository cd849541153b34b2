"""Assign the files of a Pascal VOC dataset to splits, by ImageSets/Main or by directory."""

import re
from dataclasses import dataclass
from pathlib import Path

from rankcut.data.annotations import SPLIT_NAMES, RawDataset, parse_split_name
from rankcut.data.images import FileIndex, filter_best_matches, find_files
from rankcut.data.readers.parsing import MAX_LABEL_BYTES, infer_directory_split, read_lines
from rankcut.files import read_text

# The last row of a per-class list, which holds an image name and a presence flag.
PER_CLASS_ROW = re.compile(r"\S[ \t]+-?[01]\s*\Z")

SplitMember = tuple[str, Path]  # a split, and an XML file or an image that has no XML file


@dataclass(frozen=True)
class VocYear:
    """A directory that contains ImageSets/Main, such as VOC2007."""

    directory: Path
    list_files: dict[str, Path]  # by split
    xml_index: FileIndex
    image_index: FileIndex


def list_split_members(
    root: Path, image_paths: list[Path], dataset: RawDataset
) -> list[SplitMember]:
    """Return the files of each split under `root`, and report XML files that are in no split."""
    xml_files = find_files(root, {".xml"})
    years = [
        VocYear(path, list_files, _index_files(xml_files, path), _index_files(image_paths, path))
        for path, list_files in _find_list_files(root).items()
    ]
    if not years:
        return [(infer_directory_split(file, root), file) for file in xml_files]
    members = []
    for year in years:
        members += _read_splits(year, len(years) > 1, dataset)
        members += _read_other_subsets(year, {file for _, file in members}, dataset)
    if unlisted := set(xml_files) - {file for _, file in members}:
        message = f"{len(unlisted)} XML files that are in no split's list, such as {min(unlisted)}"
        dataset.add_finding("dropped", root, message)
    return members


def is_xml(file: Path) -> bool:
    return file.suffix.lower() == ".xml"


def _find_list_files(root: Path) -> dict[Path, dict[str, Path]]:
    """Return the list file of each split, for each directory that contains ImageSets/Main."""
    text_files = find_files(root, {".txt"})
    candidates = [file for file in text_files if file.parts[-3:-1] == ("ImageSets", "Main")]
    list_files: dict[Path, dict[str, Path]] = {}
    for split, aliases in SPLIT_NAMES.items():
        stems = ("trainval", *aliases) if split == "train" else aliases
        for stem in stems:  # a later stem takes precedence
            for file in candidates:
                if file.stem.lower() == stem:
                    list_files.setdefault(file.parents[2], {})[split] = file
    return dict(sorted(list_files.items()))


def _index_files(files: list[Path], directory: Path) -> FileIndex:
    """Index the `files` under `directory`, or all of them if it contains none."""
    return FileIndex([file for file in files if file.is_relative_to(directory)] or files)


def _read_splits(year: VocYear, has_other_years: bool, dataset: RawDataset) -> list[SplitMember]:
    files_by_split = {}
    for split, list_file in year.list_files.items():
        # VOC2012 is published without the annotations of its test split.
        if has_other_years and split == "test" and not _has_annotations(list_file, year):
            dataset.add_finding("dropped", list_file, "lists no image that has an XML file")
        else:
            files_by_split[split] = _read_list_file(list_file, split, year, dataset)
    if "train" in year.list_files and year.list_files["train"].stem.lower() == "trainval":
        val_files = set(files_by_split.get("val", ()))
        train_files = files_by_split["train"]
        files_by_split["train"] = [file for file in train_files if file not in val_files]
    return [(split, file) for split, files in files_by_split.items() for file in files]


def _has_annotations(list_file: Path, year: VocYear) -> bool:
    return any(year.xml_index.find_by_name(name) for _, name in read_lines(list_file))


def _read_other_subsets(
    year: VocYear, listed_files: set[Path], dataset: RawDataset
) -> list[SplitMember]:
    """Return the new files of CVAT subsets that are not named for a split, as training data."""
    is_cvat = (year.directory / "labelmap.txt").is_file()
    members = []
    for list_file in find_files(year.directory / "ImageSets" / "Main", {".txt"}):
        if parse_split_name(list_file.stem) or not (is_cvat or list_file.stem == "default"):
            continue
        if PER_CLASS_ROW.search(read_text(list_file, MAX_LABEL_BYTES)):
            continue
        files = _read_list_file(list_file, "train", year, dataset)
        new_files = [file for file in files if file not in listed_files]
        dataset.add_finding("noted", list_file, f"added its {len(new_files)} images to train")
        listed_files = listed_files | set(new_files)
        members += [("train", file) for file in new_files]
    return members


def _read_list_file(list_file: Path, split: str, year: VocYear, dataset: RawDataset) -> list[Path]:
    """Return the XML file of each name in `list_file`, or its image if it has no XML file."""

    def score_directory(path: Path) -> tuple[int, ...]:
        name = path.parent.name
        return name.lower() in SPLIT_NAMES[split], name in ("Annotations", "JPEGImages")

    files = []
    for location, line in read_lines(list_file):
        name = line.strip()
        matches = year.xml_index.find_by_name(name) or year.image_index.find_by_name(name)
        matches = filter_best_matches(matches, score_directory)
        missing_message = f"there is no image named {name}. Remove the line"
        if file := dataset.resolve_unique_match(matches, location, missing_message):
            files.append(file)
            if not is_xml(file):
                dataset.add_finding("noted", file, "has no XML file, so it is a background image")
    return files
