"""Read Ultralytics NDJSON: a dataset record, then one record of YOLO label rows per image."""

import json
from pathlib import Path
from typing import Any

from rankcut.data.annotations import (
    NORMALIZED_SIZE,
    SPLIT_NAMES,
    AnnotatedImage,
    Annotation,
    RawDataset,
    parse_split_name,
)
from rankcut.data.class_names import ClassIndex
from rankcut.data.images import FileIndex, find_files
from rankcut.data.readers.parsing import MAX_EXPORT_BYTES
from rankcut.data.readers.postprocessing import report_unlisted_images
from rankcut.data.readers.yolo_labels import parse_label_row
from rankcut.data.skeleton import parse_yaml_skeleton
from rankcut.errors import InputError
from rankcut.files import read_text

ANNOTATION_KEYS = {"detect": "boxes", "segment": "segments", "pose": "pose", "obb": "obb"}
MAX_CLASS_INDEX = 99_999
RECORD_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)

Record = dict[str, Any]


def read_ndjson(path: Path) -> RawDataset:
    """Read an NDJSON dataset whose images are local files. No `url` is ever requested."""
    header, records = _parse_records(path)
    dataset = RawDataset("ndjson")
    root = path.parent / str(header.get("path") or "").replace("\\", "/")
    image_index = FileIndex(find_files(root if root.is_dir() else path.parent))
    try:
        dataset.names = _get_class_names(path, header, list(records.values()), dataset)
        if header["task"] == "pose":
            shape = header.get("kpt_shape") or _infer_keypoint_shape(path, list(records.values()))
            dataset.skeleton = parse_yaml_skeleton(path, header | {"kpt_shape": shape})
    except RECORD_ERRORS as error:
        message = f"{path} has invalid NDJSON classes or annotations ({error!r})."
        raise InputError(message) from error
    class_index = ClassIndex(dataset.names)
    remote_files = []
    for location, record in records.items():
        try:
            split = _get_split(record)
            matches = _find_images(record["file"], split, image_index)
            expected_path = root / "images" / split / record["file"]
            missing_message = f"there is no image {expected_path}. Restore it"
            if not matches and record.get("url"):
                remote_files.append(record["file"])
            elif image := dataset.resolve_unique_match(matches, location, missing_message):
                annotations = _parse_rows(record, header["task"], location, class_index, dataset)
                dataset.add_image(split, AnnotatedImage(image, annotations, NORMALIZED_SIZE))
        except RECORD_ERRORS as error:
            message = f"is not a valid NDJSON image record ({error!r})"
            dataset.add_finding("refused", location, message)
    if remote_files:
        raise InputError(
            f"{path}: {len(remote_files)} NDJSON images, such as {remote_files[0]}, exist only at "
            f"their `url`, and rankcut does not download images. Save them as "
            f"{root / 'images'}/<split>/<file>, or pass the data.yaml that Ultralytics' "
            "`convert_ndjson_to_yolo` writes.",
        )
    report_unlisted_images(image_index.files, path, dataset)
    return dataset


def _parse_records(path: Path) -> tuple[Record, dict[str, Record]]:
    """Return the dataset record, and the image records keyed by file and line number."""
    records = {}
    # str.splitlines also splits at U+2028, which is valid inside a JSON string.
    for number, line in enumerate(read_text(path, MAX_EXPORT_BYTES).split("\n"), 1):
        if line.strip():
            try:
                records[f"{path}:{number}"] = json.loads(line)
            except (ValueError, RecursionError) as error:
                message = f"{path}:{number} is not one JSON record, as NDJSON requires ({error})."
                raise InputError(message) from error
    header = records.pop(next(iter(records), ""), None)
    fields = header if isinstance(header, dict) else {}
    if not header or (fields.get("type") != "dataset" and "class_names" not in fields):
        raise InputError(
            f'{path} is not Ultralytics NDJSON: its first record must have "type": "dataset".',
        )
    if str(header.setdefault("task", "detect")) not in ANNOTATION_KEYS:
        tasks = ", ".join(ANNOTATION_KEYS)
        raise InputError(f"{path}: NDJSON `task` must be one of {tasks}, got {header['task']!r}.")
    return header, records


def _list_rows(records: list[Record], key: str | None = None) -> list[list[float]]:
    """Return the non-empty label rows under the annotation `key`, or under every geometry key."""
    return [
        row
        for record in records
        for name, rows in (record.get("annotations") or {}).items()
        if key in (None, name)
        for row in rows or ()
        if row and isinstance(row, list)
    ]


def _get_class_names(
    path: Path, header: Record, records: list[Record], dataset: RawDataset
) -> list[str]:
    """Return `class_names` by index. As in Ultralytics, an unnamed index N is called classN."""
    declared = header.get("class_names") or {}
    pairs = enumerate(declared) if isinstance(declared, list) else declared.items()
    names = {int(index): str(name) for index, name in pairs}
    used_indices = [row[0] for row in _list_rows(records) if isinstance(row[0], int)]
    max_index = max([*names, *used_indices], default=-1)
    if max_index > MAX_CLASS_INDEX:
        raise ValueError(f"a class index must be at most {MAX_CLASS_INDEX}, got {max_index}")
    if unnamed_count := max_index + 1 - len(names):
        message = f"{unnamed_count} class indices are not in `class_names`"
        dataset.add_finding("noted", path, message)
    prefix = "class" if names else "class_"
    return [names.get(index, f"{prefix}{index}") for index in range(max_index + 1)]


def _infer_keypoint_shape(path: Path, records: list[Record]) -> list[int]:
    rows = [row[5:] for row in _list_rows(records, "pose")]
    length = len(rows[0]) if rows else 0
    if length and length % 3 == 0 and all(set(row[2::3]) <= {0, 1, 2} for row in rows):
        return [length // 3, 3]
    if length % 3 and length % 2 == 0:
        return [length // 2, 2]
    raise InputError(f'{path}: add "kpt_shape", such as [17, 3], to the NDJSON dataset record.')


def _get_split(record: Record) -> str:
    split = parse_split_name(record["split"])
    if split not in SPLIT_NAMES:
        raise ValueError(f"`split` must be train, val or test, got {record['split']!r}")
    return split


def _find_images(name: str, split: str, image_index: FileIndex) -> list[Path]:
    """Return the best matches for `name`, except those in the directory of another split."""
    matches = image_index.find_by_name(f"images/{split}/{name}")
    split_matches = [match for match in matches if parse_split_name(match.parent.name) == split]
    if split_matches:
        return split_matches
    other_splits = {alias for aliases in SPLIT_NAMES.values() for alias in aliases}
    return [match for match in matches if match.parent.name.lower() not in other_splits]


def _parse_rows(
    record: Record, task: str, location: str, class_index: ClassIndex, dataset: RawDataset
) -> list[Annotation]:
    """Parse the rows under the key of `task`, or else under the first key that has rows."""
    rows_by_key = {key: rows for key, rows in (record.get("annotations") or {}).items() if rows}
    key = ANNOTATION_KEYS[task]
    if key not in rows_by_key:
        key = next(iter(rows_by_key), key)
    annotations = []
    for index, row in enumerate(rows_by_key.pop(key, ())):
        row_location = f"{location}: {key}[{index}]"
        try:
            line = " ".join(map(str, row))
            annotations.append(parse_label_row(line, row_location, class_index, dataset))
        except ValueError as error:
            dataset.add_finding("refused", row_location, str(error))
    for other_key in rows_by_key:
        message = f"its `{other_key}` annotations; read `{key}` instead"
        dataset.add_finding("dropped", location, message)
    return annotations
