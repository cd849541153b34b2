"""Read LabelMe and X-AnyLabeling: one json file of shapes for each image."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rankcut.data.annotations import AnnotatedImage, RawDataset
from rankcut.data.class_names import infer_class_names
from rankcut.data.images import FileIndex, find_files
from rankcut.data.readers import regions
from rankcut.data.readers.parsing import (
    MAX_LABEL_BYTES,
    ImageSize,
    infer_directory_split,
    parse_image_size,
)
from rankcut.data.readers.postprocessing import (
    drop_duplicate_images,
    merge_groups,
    report_unlisted_images,
    report_unsupported_shape,
)
from rankcut.errors import InputError
from rankcut.files import read_json

UNSUPPORTED_SHAPE_TYPES = ("point", "points", "line", "linestrip")
RESERVED_LABELS = ("__ignore__", "_background_")  # LabelMe's converters skip these


def read_labelme(root: Path) -> RawDataset:
    dataset = RawDataset("labelme")
    image_index = FileIndex(find_files(root))
    for file in find_files(root, {".json"}):
        try:
            image = _parse_file(file, read_json(file, MAX_LABEL_BYTES), image_index, dataset)
        except InputError as error:
            dataset.add_finding("refused", file, str(error).removeprefix(f"{file} "))
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            message = f"has a shape without valid points ({error!r}). Fix or remove it"
            dataset.add_finding("refused", file, message)
        else:
            if image:
                dataset.add_image(infer_directory_split(file, root), image)
    drop_duplicate_images(dataset)
    report_unlisted_images(image_index.files, root, dataset)
    dataset.names = infer_class_names(dataset.iterate_class_names())
    return dataset


def _parse_file(
    file: Path, content: Any, image_index: FileIndex, dataset: RawDataset
) -> AnnotatedImage | None:
    if not isinstance(content, dict) or "shapes" not in content:
        dataset.add_finding("dropped", file, "is not a LabelMe annotation")
        return None
    path = dataset.resolve_image_for_label(file, content.get("imagePath") or "", image_index)
    if not path:
        return None
    image_size = parse_image_size(content.get("imageWidth"), content.get("imageHeight"))
    shapes = []
    for index, shape in enumerate(content["shapes"]):
        location, shape_type = f"{file}: shapes[{index}]", shape.get("shape_type")
        if shape_type in UNSUPPORTED_SHAPE_TYPES:
            report_unsupported_shape(shape_type, location, dataset)
        elif shape.get("label") in (None, ""):
            dataset.add_finding("refused", location, "has no label. Add one, or remove the shape")
        elif shape["label"] in RESERVED_LABELS:
            message = f"a shape with the reserved label {shape['label']}"
            dataset.add_finding("dropped", location, message)
        else:
            region = _parse_region(shape, image_size)
            annotation = region.to_annotation(str(shape["label"]), location)
            group_id = shape.get("group_id")
            shapes.append((None if group_id == "" else group_id, annotation))
    return AnnotatedImage(path, merge_groups(shapes, dataset), image_size)


def _parse_region(shape: dict[str, Any], image_size: ImageSize | None) -> regions.Region:
    polygon = regions.build_polygon(shape["points"])
    match shape.get("shape_type"):
        case "circle":
            center, perimeter_point = ((float(x), float(y)) for x, y in shape["points"])
            radius = math.dist(center, perimeter_point)
            return regions.build_ellipse(center, radius, radius)
        case "mask" if shape.get("mask"):  # a PNG, cropped to `points`
            left, top = map(int, polygon.box[:2])
            with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as crop:
                return regions.build_mask(np.array(crop.convert("L")), (left, top), image_size)
        case "rectangle" | "mask" | "cuboid":
            return regions.build_rectangle(polygon.box)
        case "rotation" | "oriented_rectangle":  # `points` are the rotated corners
            return polygon._replace(geometry=polygon.geometry._replace(is_rectangle=True))
    return polygon if len(shape["points"]) > 2 else regions.build_rectangle(polygon.box)
