"""Detect the format of a dataset file or directory, and read it."""

import re
from collections import defaultdict
from pathlib import Path

from rankcut.data.annotations import RawDataset
from rankcut.data.geometry import LabelSpec
from rankcut.data.images import find_files
from rankcut.data.readers import (
    coco,
    coco_files,
    cvat,
    dota,
    label_studio,
    labelme,
    ndjson,
    voc,
    yolo,
)
from rankcut.data.readers.parsing import group_by_split
from rankcut.data.readers.yolo_labels import read_label_files
from rankcut.errors import InputError
from rankcut.files import read_header

YAML_SUFFIXES = (".yaml", ".yml")
NDJSON_SUFFIXES = (".ndjson", ".jsonl")
# For each format: its file suffixes, and a pattern that the start of a file contains.
# A directory with several formats is read as the first of them in this order.
SIGNATURES = {
    "YOLO": (YAML_SUFFIXES, r"(?im)(^|[{,])\s*[\"']?(train|names)[\"']?\s*:"),
    "NDJSON": (NDJSON_SUFFIXES, r'"type"\s*:\s*"dataset"|"class_names"\s*:'),
    "Pascal VOC": ((".xml",), r"<(\w+:)?annotation[\s>/]"),
    "CVAT": ((".xml",), r"<annotations[\s>]"),
    "COCO": ((".json",), coco_files.SIGNATURE),
    "LabelMe": ((".json",), r'(?s)\A\s*\{.*"(shapes|imagePath)"\s*:'),
    "Label Studio": (
        (".json",),
        r'(?s)\A\s*\[(?!.*"coordinates"\s*:\s*\{).*'
        r'"(annotations|completions|annotation_id|original_width)"\s*:',
    ),
}
SUFFIXES = {suffix for suffixes, _ in SIGNATURES.values() for suffix in suffixes}
CLASS_LIST_SUFFIXES = {Path(name).suffix for name in yolo.CLASS_LIST_FILENAMES}


def read_annotations(path: Path, label_spec: LabelSpec | None = None) -> RawDataset:
    """Read the dataset file or directory at `path`, for the task of `label_spec`."""
    if not path.exists():
        raise InputError(
            f"There is no dataset at {path}. Pass a data yaml, a COCO json or a dataset directory."
        )
    return _read_file(path, label_spec) if path.is_file() else _read_directory(path, label_spec)


def _detect_format(file: Path) -> str | None:
    text = read_header(file).decode("utf-8-sig", "ignore").replace("\0", "")  # XML may be UTF-16
    for name, (suffixes, pattern) in SIGNATURES.items():
        if file.suffix.lower() in suffixes and re.search(pattern, text):
            return name
    return None


def _read_file(path: Path, label_spec: LabelSpec | None) -> RawDataset:
    suffix = path.suffix.lower()
    format_name = _detect_format(path)
    if suffix in NDJSON_SUFFIXES:
        return ndjson.read_ndjson(path)
    if format_name == "CVAT":
        return cvat.read_cvat([path], path.parent)
    if format_name == "Label Studio":
        return label_studio.read_label_studio([path], path.parent)
    if suffix == ".xml" or format_name == "LabelMe":
        raise InputError(f"{path} annotates a single image. Pass the dataset directory.")
    if suffix == ".zip":
        raise InputError(f"{path} is an archive. Extract it, and pass its directory.")
    return coco.read_coco(path, label_spec) if suffix == ".json" else _read_data_yaml(path)


def _read_data_yaml(path: Path) -> RawDataset:
    """Read the YOLO labels of the images that `path` lists, or else their DOTA labels."""
    dataset, splits = yolo.read_config(path)
    dota_files, yolo_files = dota.find_label_files(splits)
    if dota_files and not yolo_files:
        dota.add_labels(splits, dota_files, dataset)
    else:
        read_label_files(splits, dataset)
        _report_unread_format("DOTA", dota_files, dataset)
    return dataset


def _read_directory(root: Path, label_spec: LabelSpec | None) -> RawDataset:
    yaml_files = sorted(file for file in root.glob("[!.]*") if file.suffix.lower() in YAML_SUFFIXES)
    data_yamls = [file for file in yaml_files if file.stem in ("data", "dataset")]
    data_yamls = data_yamls or [file for file in yaml_files if _detect_format(file)]
    if data_yamls:
        return _read_data_yaml(_get_only_file(data_yamls, root))
    files_by_format, unknown_files = _group_by_format(root)
    if not files_by_format:
        return _read_text_labels(root, label_spec)
    format_name, *other_formats = files_by_format
    dataset = _read_annotation_files(format_name, files_by_format[format_name], root, label_spec)
    for name in other_formats:
        _report_unread_format(name, files_by_format[name], dataset)
    if format_name in ("CVAT", "Label Studio"):  # their readers get only the recognized files
        for file in unknown_files:
            if file.suffix.lower() in SIGNATURES[format_name][0]:
                dataset.add_finding("dropped", file, f"is not a {format_name} export")
    return dataset


def _group_by_format(root: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the annotation files by format, in the order of SIGNATURES, and those of no format."""
    files = defaultdict(list)
    for file in find_files(root, SUFFIXES - set(YAML_SUFFIXES)):
        files[_detect_format(file)].append(file)
    files["COCO"] = sorted(set(files["COCO"]) & set(coco_files.list_json_files(root)))
    return {name: files[name] for name in SIGNATURES if files[name]}, files[None]


def _read_annotation_files(
    format_name: str, files: list[Path], root: Path, label_spec: LabelSpec | None
) -> RawDataset:
    match format_name:
        case "NDJSON":
            return ndjson.read_ndjson(_get_only_file(files, root))
        case "Pascal VOC":
            return voc.read_voc(root)
        case "CVAT":
            return cvat.read_cvat(files, root)
        case "LabelMe":
            return labelme.read_labelme(root)
        case "Label Studio":
            return label_studio.read_label_studio(files, root)
    return coco.read_coco(root, label_spec)


def _read_text_labels(root: Path, label_spec: LabelSpec | None) -> RawDataset:
    """Read YOLO labels with a class list, or DOTA labels."""
    splits = group_by_split(find_files(root), root)
    dota_files, yolo_files = dota.find_label_files(splits)
    text_files = find_files(root, CLASS_LIST_SUFFIXES)
    class_lists = [file for file in text_files if file.name.lower() in yolo.CLASS_LIST_FILENAMES]
    if class_lists and (yolo_files or not dota_files):
        dataset = yolo.read_yolo_directory(root, class_lists)
        _report_unread_format("DOTA", dota_files, dataset)
        return dataset
    if dota_files:
        dataset = RawDataset("dota")
        dota.add_labels(splits, dota_files, dataset)
        _report_unread_format("YOLO", yolo_files, dataset)
        return dataset
    if not yolo_files and coco_files.list_json_files(root):
        return coco.read_coco(root, label_spec)  # raises an error that names the invalid file
    raise InputError(
        f"{root} contains no data yaml or classes.txt, and no images with labels from COCO, "
        "Pascal VOC, CVAT, Label Studio, LabelMe, DOTA or Ultralytics NDJSON. For YOLO labels, "
        "add a data.yaml with `train`, `val` and `names`.",
    )


def _get_only_file(files: list[Path], root: Path) -> Path:
    if len(files) > 1:
        names = " and ".join(str(file.relative_to(root)) for file in files)
        raise InputError(f"{root} contains {names}. Pass the path of one of them.")
    return files[0]


def _report_unread_format(format_name: str, files: list[Path], dataset: RawDataset) -> None:
    if files:
        message = f"{len(files)} {format_name} files; the {dataset.format} labels were read instead"
        dataset.add_finding("dropped", files[0], message)
