"""Parse YOLO label files: rows of a class and a box or polygon in normalized coordinates."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rankcut.data.annotations import NORMALIZED_SIZE, AnnotatedImage, Annotation, RawDataset
from rankcut.data.boxes import BoxXYXY, convert_center_box, enclose_polygon, flatten_points
from rankcut.data.class_names import ClassIndex
from rankcut.data.geometry import RawGeometry
from rankcut.data.readers.parsing import PathsBySplit, read_label_lines
from rankcut.data.readers.undeclared_keypoints import infer_keypoint_shape
from rankcut.data.readers.yolo_files import find_label_file
from rankcut.data.skeleton import Skeleton
from rankcut.errors import InputError

MAX_COORDINATE = 1.5  # a larger value is not a normalized coordinate
MAX_OUTLIER_COORDINATE = 10  # the limit if at least half of a row's values are between 0 and 1
EDGE_TOLERANCE = 0.01  # the rounding error by which a box may exceed [0, 1]
MAX_CLASS_NAME_WORDS = 8
DECIMAL_COMMA_NUMBER = re.compile(r"[\s;]\d+,\d+(?=[\s;]|$)")
NORMALIZATION_HINT = "Divide them by the image's width and height"


class LabelRow(NamedTuple):
    class_name: str
    values: list[float]  # the numbers after the class, without the keypoints
    location: str
    keypoints: tuple[float, ...] = ()  # a flat sequence of x, y, visibility

    @property
    def box(self) -> BoxXYXY:
        return convert_center_box(*self.values[:4])

    @property
    def may_be_tracked(self) -> bool:
        """Whether the 6 values could be a box, a confidence and a track id, and not a triangle."""
        if len(self.values) != 6:
            return False
        confidence, track_id = self.values[4:]
        if not (0 <= confidence <= 1 and track_id.is_integer()):
            return False
        is_inside = all(-EDGE_TOLERANCE <= value <= 1 + EDGE_TOLERANCE for value in self.box)
        return is_inside or track_id > MAX_COORDINATE


def read_label_files(splits: PathsBySplit, dataset: RawDataset) -> None:
    """Add each image of `splits` to `dataset`, with the rows of its label file."""
    class_index = ClassIndex(dataset.names)
    labeled_images = [
        (split, path, _read_rows(path, class_index, dataset))
        for split, paths in splits.items()
        for path in paths
    ]
    all_rows = (row for _, _, rows in labeled_images for row in rows)
    polygon_rows = [row for row in all_rows if len(row.values) > 5 and not row.may_be_tracked]
    if shape := infer_keypoint_shape([row.values for row in polygon_rows]):
        raise InputError(
            f"{polygon_rows[0].location}: the rows contain a box and {shape[0]} keypoints, but the "
            f"dataset declares none. Add `kpt_shape: {list(shape)}` to the data yaml."
        )
    for split, path, rows in labeled_images:
        annotations = [_build_annotation(row, bool(polygon_rows), dataset) for row in rows]
        dataset.add_image(split, AnnotatedImage(path, annotations, NORMALIZED_SIZE))
    _report_mixed_rows(dataset)


def parse_label_row(
    line: str, location: str, class_index: ClassIndex, dataset: RawDataset
) -> Annotation:
    """Return the annotation of one YOLO row. Raise ValueError if `line` is invalid."""
    row = _parse_row(line, location, class_index, dataset)
    return _build_annotation(row, has_polygons=True, dataset=dataset)


def _report_mixed_rows(dataset: RawDataset) -> None:
    """If `dataset` mixes box rows and polygon rows, report each file with the rarer kind."""

    def get_kind(annotation: Annotation) -> str:
        return "polygon" if annotation.geometry.polygons else "box"

    counts = Counter(map(get_kind, dataset.iterate_annotations()))
    rare_kind, common_kind = sorted(("box", "polygon"), key=lambda kind: counts[kind])
    message = (
        f"is a {rare_kind} row among {counts[common_kind]} {common_kind} rows. Only a detection "
        "model accepts both kinds"
    )
    for image in dataset.iterate_images():
        if rare_rows := [item for item in image.annotations if get_kind(item) == rare_kind]:
            dataset.add_finding("noted", rare_rows[0].location, message)


def _build_annotation(row: LabelRow, has_polygons: bool, dataset: RawDataset) -> Annotation:
    """Convert `row`. An ambiguous row of 6 values is a triangle if the dataset `has_polygons`."""
    if row.may_be_tracked and (not has_polygons or row.values[5] > MAX_COORDINATE):
        message = "ignored a confidence and a track id after the box"
        dataset.add_finding("repaired", row.location, message)
    elif len(row.values) > 5:
        box, geometry = enclose_polygon(row.values), RawGeometry(polygons=[row.values])
        return Annotation(row.class_name, box, row.location, geometry=geometry)
    elif len(row.values) == 5:
        message = "ignored a confidence or a track id after the box"
        dataset.add_finding("repaired", row.location, message)
    geometry = RawGeometry(keypoints=row.keypoints)
    return Annotation(row.class_name, row.box, row.location, geometry=geometry)


def _read_rows(image: Path, class_index: ClassIndex, dataset: RawDataset) -> list[LabelRow]:
    rows = []
    for location, line in read_label_lines(image, find_label_file(image), dataset):
        if not line.strip(" \t,;\xa0\x1a") or line.lstrip().startswith("#"):
            continue
        try:
            rows.append(_parse_row(line, location, class_index, dataset))
        except ValueError as error:
            dataset.add_finding("refused", location, str(error))
    return rows


def _parse_row(line: str, location: str, class_index: ClassIndex, dataset: RawDataset) -> LabelRow:
    label, values = _split_row(line, class_index)
    keypoints: tuple[float, ...] = ()
    if dataset.skeleton:
        keypoints = _parse_keypoints(values, dataset.skeleton)
        values = values[:4]
    if len(values) < 4 or (len(values) % 2 and len(values) != 5):
        raise ValueError(
            f"has {len(values)} coordinates. A box requires 4, a polygon an even number of at "
            "least 6, and keypoints require `kpt_shape` in the data yaml"
        )
    class_name = _resolve_class_name(label, class_index, dataset.names)
    row = LabelRow(class_name, values, location, keypoints)
    has_track_id = row.may_be_tracked or (len(values) == 5 and values[4].is_integer())
    if _has_pixel_coordinates(values[:4] if has_track_id else values):
        raise ValueError(f"its coordinates appear to be in pixels. {NORMALIZATION_HINT}")
    return row


def _split_row(line: str, class_index: ClassIndex) -> tuple[str, list[float]]:
    """Return the class label of `line`, which may have several words, and the numbers after it."""
    if len(DECIMAL_COMMA_NUMBER.findall(line)) >= 3 and "." not in line:
        line = line.replace(",", ".")
    fields = [field.strip("\"'") for field in re.split(r"[\s,;]+", line.strip()) if field]
    word_count = max(min(len(fields) - 4, MAX_CLASS_NAME_WORDS), 1)
    while word_count > 1 and class_index.find_index(" ".join(fields[:word_count])) is None:
        word_count -= 1
    try:
        values = [float(field) for field in fields[word_count:]]
    except ValueError as error:
        raise ValueError(
            f"a row must be a class and then numbers, such as `0 0.5 0.5 0.2 0.1` ({error})"
        ) from None
    return " ".join(fields[:word_count]), values


def _parse_keypoints(values: list[float], skeleton: Skeleton) -> tuple[float, ...]:
    """Return x, y and visibility of each keypoint that follows the box in `values`.

    Without visibility flags, a keypoint is unlabeled if it is (0, 0) or has a negative coordinate.
    """
    count, dimensions = skeleton.shape
    expected_length = 4 + count * dimensions
    if len(values) != expected_length:
        raise ValueError(
            f"`kpt_shape: [{count}, {dimensions}]` requires {expected_length} numbers after the "
            f"class, got {len(values)}"
        )
    xs, ys = values[4::dimensions], values[5::dimensions]
    if dimensions == 3:
        flags = values[6::3]
    else:
        flags = [float(min(x, y) >= 0 and max(x, y) > 0) for x, y in zip(xs, ys, strict=True)]
    keypoints = list(zip(xs, ys, flags, strict=True))
    labeled_coordinates = flatten_points((x, y) for x, y, flag in keypoints if flag)
    if labeled_coordinates and _has_pixel_coordinates(labeled_coordinates):
        raise ValueError(f"its keypoints appear to be in pixels. {NORMALIZATION_HINT}")
    return tuple(flatten_points(keypoints))


def _resolve_class_name(label: str, class_index: ClassIndex, names: list[str]) -> str:
    """Return the class that `label` refers to, by index or by name."""
    if re.fullmatch(r"\d+(\.0*)?(e\+00)?", label) and float(label) < len(names):
        return names[int(float(label))]
    if class_index.find_index(label) is None or label.isdecimal():
        raise ValueError(
            f"class {label} is neither a class name of the dataset nor an index in "
            f"[0, {len(names)}). Fix the row, or add the class to `names`"
        )
    return label


def _has_pixel_coordinates(coordinates: list[float]) -> bool:
    """Return whether `coordinates` are in pixels rather than normalized.

    A normalized box may extend far beyond the image, but most of its values are then below 1.
    """
    fraction_count = sum(0 < abs(value) < 1 for value in coordinates)
    limit = MAX_OUTLIER_COORDINATE if 2 * fraction_count >= len(coordinates) else MAX_COORDINATE
    return max(map(abs, coordinates)) > limit
