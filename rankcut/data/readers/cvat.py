"""Read the `CVAT for images` and `CVAT for video` XML exports."""

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from rankcut.data.annotations import AnnotatedImage, Annotation, RawDataset, infer_split
from rankcut.data.class_names import infer_class_names
from rankcut.data.geometry import RawGeometry
from rankcut.data.images import FileIndex, find_files
from rankcut.data.readers import regions
from rankcut.data.readers.parsing import (
    MAX_EXPORT_BYTES,
    XML_ERRORS,
    ImageSize,
    parse_image_size,
    read_xml,
)
from rankcut.data.readers.postprocessing import (
    drop_duplicate_images,
    merge_groups,
    report_unlisted_images,
    report_unsupported_shape,
)
from rankcut.errors import InputError

FRAME_NAME = re.compile(r"frame_(\d+)")


class CvatShape(NamedTuple):
    annotation: Annotation
    tag: str
    group_id: str | None


def read_cvat(files: list[Path], root: Path) -> RawDataset:
    """Read the XML `files` under `root`. The images of each are under its own directory."""
    dataset = RawDataset("cvat")
    declared_names = []
    for file in files:
        image_index = FileIndex(find_files(file.parent))
        try:
            tree = read_xml(file, MAX_EXPORT_BYTES)
            declared_names += _list_class_names(tree)
            # A single task is treated as a dataset without splits, regardless of its subset.
            task_subsets = [tree.findtext("meta/*/subset", ""), file.stem] if len(files) > 1 else []
            read_images = _read_tracks if tree.find("track") is not None else _read_images
            for subset, image in read_images(tree, file, image_index, dataset):
                directories = image.path.relative_to(root).parts[:-1]
                dataset.add_image(infer_split([subset, *directories, *task_subsets]), image)
        except XML_ERRORS as error:
            message = f"{file} is not valid CVAT XML ({error!r}). Export it again."
            raise InputError(message) from error
    drop_duplicate_images(dataset)
    report_unlisted_images(find_files(root), root, dataset)
    undeclared_names = infer_class_names(set(dataset.iterate_class_names()) - set(declared_names))
    dataset.names = [*dict.fromkeys(declared_names), *undeclared_names]
    return dataset


def _list_class_names(tree: Element) -> list[str]:
    """Return the declared labels, except the keypoints of skeletons, which have a parent."""
    labels = tree.findall("meta/*/labels/label")
    return [label.findtext("name", "").strip() for label in labels if not label.findtext("parent")]


def _read_images(
    tree: Element, file: Path, image_index: FileIndex, dataset: RawDataset
) -> list[tuple[str, AnnotatedImage]]:
    """Return the subset and labels of each image of a `CVAT for images` export."""
    images = []
    for element in tree.iterfind("image"):
        name, subset = element.attrib["name"], element.get("subset", "")
        location = f"{file}: image {name}"
        relative_path = f"{subset}/{name}"
        matches = image_index.find_by_name(relative_path)
        message = f"there is no image {relative_path.lstrip('/')}. Copy the images to {file.parent}"
        if path := dataset.resolve_unique_match(matches, location, message):
            size = parse_image_size(element.get("width"), element.get("height"))
            shapes = [_parse_shape(child, child, size, location, dataset) for child in element]
            annotations = _merge_shapes([shape for shape in shapes if shape], dataset)
            images.append((subset, AnnotatedImage(path, annotations, size)))
    if tag_count := len(tree.findall("image/tag")):
        message = f"its {tag_count} image tags are not objects, and are ignored"
        dataset.add_finding("noted", file, message)
    return images


def _read_tracks(
    tree: Element, file: Path, image_index: FileIndex, dataset: RawDataset
) -> list[tuple[str, AnnotatedImage]]:
    """Return an empty subset and the labels for each frame of a `CVAT for video` export."""
    if tree.find("meta/project") is not None:
        raise InputError(
            f"{file} contains the tracks of an entire project. Export it as `CVAT for images`."
        )
    images_by_frame = _map_frames(tree, file, image_index, dataset)
    width, height = (tree.findtext(f"meta//original_size/{tag}") for tag in ("width", "height"))
    size = parse_image_size(width, height)
    shapes_by_frame = defaultdict(list)
    for track in tree.iterfind("track"):
        shapes = {}
        for element in track.iterfind("*[@frame]"):
            frame = int(element.attrib["frame"])
            location = f"{file}: track {track.get('id')}, frame {frame}"
            shapes[frame] = _parse_shape(element, track, size, location, dataset)
        shapes |= _interpolate_gaps(shapes, images_by_frame)
        for frame, shape in shapes.items():
            if shape and frame in images_by_frame:
                shapes_by_frame[frame].append(shape)
            elif shape:
                message = f"there is no image frame_{frame:06}. Export the task with its images"
                dataset.add_finding("refused", shape.annotation.location, message)
    return [
        ("", AnnotatedImage(image, _merge_shapes(shapes_by_frame[frame], dataset), size))
        for frame, image in images_by_frame.items()
    ]


def _map_frames(
    tree: Element, file: Path, image_index: FileIndex, dataset: RawDataset
) -> dict[int, Path]:
    """Return the image of each frame number.

    Video frames are exported as frame_N. The images of an image task keep their names, which the
    XML does not record; CVAT sorts them lexicographically by default.
    """
    start = int(tree.findtext("meta/*/start_frame") or 0)
    step_filter = re.search(r"step\s*=\s*([1-9]\d*)", tree.findtext("meta/*/frame_filter", ""))
    step = int(step_filter[1]) if step_filter else 1
    frame_count = int(tree.findtext("meta/*/size") or 0)
    paths_by_frame = defaultdict(list)
    for path in image_index.files:
        if match := FRAME_NAME.fullmatch(path.stem):
            paths_by_frame[int(match[1])].append(path)
    if paths_by_frame and tree.findtext("meta/*/mode") != "annotation":
        stop = start + frame_count * step if frame_count else max(paths_by_frame) + 1
        frames = range(start, stop, step)
        images_by_frame = {}
        for frame, paths in sorted(paths_by_frame.items()):
            if frame in frames and (image := dataset.resolve_unique_match(paths, file, "")):
                images_by_frame[frame] = image
        return images_by_frame
    if frame_count != len(image_index.files):
        raise InputError(
            f"{file} refers to {frame_count} images by index, and its directory has "
            f"{len(image_index.files) or 'no'} images. Export it as `CVAT for images`, with its "
            "images."
        )
    message = (
        "names no images, so frames were matched to them in lexicographic order. If the task used "
        "another sorting method, export it as `CVAT for images`"
    )
    dataset.add_finding("noted", file, message)
    paths = sorted(image_index.files, key=Path.as_posix)
    return dict(zip(itertools.count(start, step), paths))


def _interpolate_gaps(
    shapes: dict[int, CvatShape | None], images_by_frame: dict[int, Path]
) -> dict[int, CvatShape | None]:
    """Return linearly interpolated shapes for the frames between the keyframes of a track."""
    interpolated: dict[int, CvatShape | None] = {}
    for start, stop in itertools.pairwise(sorted(shapes)):
        first = shapes[start]
        if not first:
            continue
        last = shapes[stop] or first
        pairs = list(zip(first.annotation.box, last.annotation.box, strict=True))
        for frame in range(start + 1, stop):
            if frame in images_by_frame:
                fraction = (frame - start) / (stop - start)
                x1, y1, x2, y2 = (a + fraction * (b - a) for a, b in pairs)
                annotation = first.annotation._replace(box=(x1, y1, x2, y2), geometry=RawGeometry())
                interpolated[frame] = first._replace(annotation=annotation)
    return interpolated


def _parse_shape(
    element: Element, owner: Element, size: ImageSize | None, location: str, dataset: RawDataset
) -> CvatShape | None:
    """Parse `element` with the label and group of `owner`, which is its track or itself."""
    if element.get("outside") == "1" or element.tag == "tag":
        return None
    region = _parse_region(element, size)
    if not region:
        report_unsupported_shape(element.tag, location, dataset)
        return None
    group_id = owner.get("group_id", "0")
    annotation = region.to_annotation(owner.get("label", "").strip(), location)
    return CvatShape(annotation, element.tag, None if group_id == "0" else group_id)


def _merge_shapes(shapes: list[CvatShape], dataset: RawDataset) -> list[Annotation]:
    """Merge the groups that have a polygon, ellipse or mask. A group of boxes stays separate."""
    group_ids = {shape.group_id for shape in shapes if shape.tag != "box"}
    pairs = [
        (shape.group_id if shape.group_id in group_ids else None, shape.annotation)
        for shape in shapes
    ]
    return merge_groups(pairs, dataset)


def _parse_region(element: Element, image_size: ImageSize | None) -> regions.Region | None:
    def parse_numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    rotation = float(element.get("rotation", 0))
    match element.tag:
        case "box":
            x1, y1, x2, y2 = parse_numbers("xtl", "ytl", "xbr", "ybr")
            return regions.build_rectangle((x1, y1, x2, y2), rotation)
        case "polygon":
            points = (point.split(",") for point in element.attrib["points"].split(";"))
            return regions.build_polygon((float(x), float(y)) for x, y in points)
        case "ellipse":
            x, y, x_radius, y_radius = parse_numbers("cx", "cy", "rx", "ry")
            return regions.build_ellipse((x, y), x_radius, y_radius, rotation)
        case "mask":
            left, top, width, height = map(int, parse_numbers("left", "top", "width", "height"))
            if not (rle := element.get("rle")):
                return regions.build_rectangle((left, top, left + width, top + height))
            return regions.build_mask(_decode_mask(rle, width, height), (left, top), image_size)
    return None


def _decode_mask(rle: str, width: int, height: int) -> np.ndarray:
    """Decode row-major run lengths, which start with a run of zeros."""
    regions.validate_mask_shape(width, height)
    lengths = [int(length) for length in rle.split(",")]
    if sum(lengths) == (width + 1) * (height + 1):  # older releases write the size minus 1
        width, height = width + 1, height + 1
    if sum(lengths) != width * height:
        raise ValueError(f"the `rle` of a {width}x{height} mask has {sum(lengths)} pixels")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
