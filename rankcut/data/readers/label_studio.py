"""Read Label Studio's JSON and JSON-MIN exports."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from rankcut.data.annotations import AnnotatedImage, RawDataset, infer_split
from rankcut.data.class_names import infer_class_names
from rankcut.data.images import IMAGE_SUFFIXES, FileIndex, decode_image, find_files
from rankcut.data.readers.brush import decode_brush
from rankcut.data.readers.parsing import MAX_EXPORT_BYTES, ImageSize
from rankcut.data.readers.postprocessing import report_unlisted_images
from rankcut.data.readers.regions import (
    Region,
    build_ellipse,
    build_mask,
    build_polygon,
    build_rectangle,
)
from rankcut.errors import InputError
from rankcut.files import read_json

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # prepended to the name of an uploaded file
GEOMETRY_KEYS = {"x", "points", "rle", "vertices", "imageDataURL"}
TASK_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
Result = dict[str, Any]  # one region; its coordinates are percentages of the image


class LabelStudioAnnotation(NamedTuple):
    """One annotator's regions for one image."""

    regions: list[Result]
    is_ground_truth: bool
    timestamp: str  # ISO 8601, or empty
    location: str


def read_label_studio(files: list[Path], root: Path) -> RawDataset:
    """Read the export `files`, whose images are under `root`."""
    dataset = RawDataset("label studio")
    image_index = FileIndex(find_files(root))
    paths_by_upload_name = defaultdict(list)
    for path in image_index.files:
        paths_by_upload_name[_get_upload_name(path.name)].append(path)
    annotations_by_image: dict[tuple[str, Path], list[LabelStudioAnnotation]] = defaultdict(list)
    for file in files:
        split = infer_split(file.relative_to(root).parts)
        for index, task in enumerate(read_json(file, MAX_EXPORT_BYTES)):
            location = f"{file}: tasks[{index}]"
            name, annotations = _parse_entry(task, location)
            matches = image_index.find_by_name(name) or paths_by_upload_name[_get_upload_name(name)]
            missing_message = f"there is no image {name.lstrip('/')}. Copy the images to {root}"
            if not annotations:
                message = "was skipped or never labeled; predictions and drafts are not labels"
                dataset.add_finding("dropped", location, message)
            elif image := dataset.resolve_unique_match(matches, location, missing_message):
                annotations_by_image[split, image] += annotations
    for (split, image), annotations in annotations_by_image.items():
        annotation = _select_annotation(annotations, dataset)
        dataset.add_image(split, _build_image(image, annotation, dataset))
    report_unlisted_images(image_index.files, root, dataset)
    dataset.names = infer_class_names(dataset.iterate_class_names())
    return dataset


def _parse_entry(entry: Any, location: str) -> tuple[str, list[LabelStudioAnnotation]]:
    """Return the image name and the annotations of a JSON task or a JSON-MIN record."""
    try:
        if isinstance(entry.get("data"), dict):
            return _parse_image_name(entry["data"]), _parse_task(entry, location)
        return _parse_image_name(entry), _parse_record(entry, location)
    except TASK_ERRORS as error:
        message = f"{location} is not a Label Studio image task ({error!r}). Check the file."
        raise InputError(message) from error


def _get_upload_name(name: str) -> str:
    """Return the file name as Label Studio sanitizes it on upload, without the random prefix."""
    name = UPLOAD_PREFIX.sub("", name.rpartition("/")[2])
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _parse_image_name(data: dict[str, Any]) -> str:
    """Return the image path in the first image URL of `data`.

    Examples are /data/upload/3/1a2b3c4d-cat.jpg and /data/local-files/?d=pets/cat.jpg.
    """
    for value in [data.get("image"), *data.values()]:
        if isinstance(value, str):
            url = urlsplit(value)
            name = parse_qs(url.query).get("d", [unquote(url.path)])[0]
            if Path(name).suffix.lower() in IMAGE_SUFFIXES:
                return name
    raise ValueError("it has no image URL")


def _parse_task(task: dict[str, Any], location: str) -> list[LabelStudioAnnotation]:
    """Return the submitted annotations of a task in the full JSON format."""
    annotations = []
    for item in task.get("annotations") or task.get("completions") or ():
        if item.get("was_cancelled") or item.get("skipped"):
            continue
        regions: dict[object, Result] = {}
        for index, result in enumerate(item["result"]):
            if GEOMETRY_KEYS & set(result.get("value", ())) or "original_width" in result:
                # A shape and its label may be two results with one id.
                regions.setdefault(result.get("id", index), {}).update(result | result["value"])
        targets = {(region.get("to_name"), region.get("item_index")) for region in regions.values()}
        if len(targets) > 1:
            raise ValueError("its regions are on several images")
        annotations.append(_build_annotation(list(regions.values()), item, location))
    return annotations


def _parse_record(record: dict[str, Any], location: str) -> list[LabelStudioAnnotation]:
    """Return the annotation of a JSON-MIN record, if any. Each annotator has a separate record."""
    items = [item for value in record.values() if isinstance(value, list) for item in value]
    regions = [item for item in items if isinstance(item, dict) and GEOMETRY_KEYS & set(item)]
    if record.get("was_cancelled") or not (regions or record.get("annotation_id")):
        return []
    # With separate shape and label tags, each region is repeated without its label.
    geometries = [_get_geometry(region) for region in regions if _get_labels(region)]
    regions = [r for r in regions if _get_labels(r) or _get_geometry(r) not in geometries]
    return [_build_annotation(regions, record, location)]


def _build_annotation(
    regions: list[Result], metadata: dict[str, Any], location: str
) -> LabelStudioAnnotation:
    timestamp = metadata.get("updated_at") or metadata.get("created_at") or ""
    is_ground_truth = bool(metadata.get("ground_truth"))
    return LabelStudioAnnotation(regions, is_ground_truth, str(timestamp), location)


def _get_labels(region: Result) -> list[Any]:
    return next((value for key, value in region.items() if key.endswith("labels") and value), [])


def _get_geometry(region: Result) -> list[Any]:
    return [region.get(key) for key in ("x", "y", "width", "height", "points", "rle")]


def _select_annotation(
    annotations: list[LabelStudioAnnotation], dataset: RawDataset
) -> LabelStudioAnnotation:
    selected = max(reversed(annotations), key=lambda item: (item.is_ground_truth, item.timestamp))
    if len(annotations) > 1:
        message = f"was labeled {len(annotations)} times; used the ground truth or the latest"
        dataset.add_finding("noted", selected.location, message)
    return selected


def _build_image(
    path: Path, annotation: LabelStudioAnnotation, dataset: RawDataset
) -> AnnotatedImage:
    image = AnnotatedImage(path)
    location = annotation.location
    for result in annotation.regions:
        try:
            image.size = image.size or _get_image_size(result, path)
            region = _parse_region(result, *image.size)
        except (*TASK_ERRORS, InputError) as error:
            dataset.add_finding("refused", location, f"has an invalid region ({error!r})")
            continue
        if region and (labels := _get_labels(result)):
            image.annotations += [region.to_annotation(str(label), location) for label in labels]
        else:
            message = "a region that has no label, or is not a rectangle, polygon, ellipse or brush"
            dataset.add_finding("dropped", location, message)
    return image


def _get_image_size(region: Result, image: Path) -> ImageSize:
    """Return the width and height that `region` records. Imported regions may record none."""
    if region.get("original_width") and region.get("original_height"):
        return float(region["original_width"]), float(region["original_height"])
    height, width = decode_image(image).shape[:2]
    return width, height


def _parse_region(region: Result, width: float, height: float) -> Region | None:
    def convert_to_pixels(x: float | str, y: float | str) -> tuple[float, float]:
        return float(x) * (width / 100), float(y) * (height / 100)

    if "rle" in region:
        return build_mask(decode_brush(region["rle"], width, height), (0, 0), (width, height))
    if "points" in region:
        return build_polygon(convert_to_pixels(x, y) for x, y in region["points"])
    if "height" not in region and "radiusX" not in region:
        return None
    x, y = convert_to_pixels(region["x"], region["y"])
    rotation = float(region.get("rotation") or 0)
    if "radiusX" in region:
        x_radius, y_radius = convert_to_pixels(region["radiusX"], region["radiusY"])
        return build_ellipse((x, y), x_radius, y_radius, rotation)
    box_width, box_height = convert_to_pixels(region["width"], region["height"])
    corners = x, y, x + box_width, y + box_height
    return build_rectangle(corners, rotation, pivot=(x, y))
