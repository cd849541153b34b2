"""File size limits and parsing steps that several readers use."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from rankcut.data.annotations import RawDataset, infer_split
from rankcut.errors import InputError
from rankcut.files import read_bytes, read_text

MAX_LABEL_BYTES = 64 << 20  # for the labels of one image, or a list of images
MAX_EXPORT_BYTES = 2 << 30  # for the labels of an entire split
XML_ERRORS = (ElementTree.ParseError, ValueError, LookupError)  # LookupError: an unknown encoding

ImageSize = tuple[float, float]  # width and height
PathsBySplit = dict[str, list[Path]]


def parse_image_size(width: float | str | None, height: float | str | None) -> ImageSize | None:
    """Return the declared size of an image, or None if a dimension is missing or zero."""
    size = float(width or 0), float(height or 0)
    return size if all(size) else None


def read_xml(path: Path, max_bytes: int) -> ElementTree.Element:
    return ElementTree.fromstring(read_bytes(path, max_bytes).lstrip())


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Return the location, as `path:line_number`, and the text of each non-blank line."""
    lines = read_text(path, MAX_LABEL_BYTES).splitlines()
    return [(f"{path}:{number}", line) for number, line in enumerate(lines, 1) if line.strip()]


def read_label_lines(
    image: Path, label_file: Path | None, dataset: RawDataset
) -> list[tuple[str, str]]:
    """Return `read_lines(label_file)`. For a missing or unreadable file, add a finding instead."""
    if not label_file:
        dataset.add_finding("noted", image, "has no label file, so it is a background image")
        return []
    try:
        return read_lines(label_file)
    except InputError as error:
        dataset.add_finding("refused", label_file, str(error))
        return []


def infer_directory_split(path: Path, root: Path) -> str:
    """Return the split that the directories between `root` and the file `path` are named for."""
    return infer_split(path.relative_to(root).parts[:-1])


def group_by_split(paths: Iterable[Path], root: Path) -> PathsBySplit:
    paths_by_split: PathsBySplit = {}
    for path in paths:
        paths_by_split.setdefault(infer_directory_split(path, root), []).append(path)
    return paths_by_split
