"""Read Pascal VOC: one XML file for each image, split by ImageSets/Main or by directory."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from rankcut.data.annotations import AnnotatedImage, RawDataset
from rankcut.data.boxes import convert_center_box
from rankcut.data.class_names import infer_class_names
from rankcut.data.geometry import RawGeometry
from rankcut.data.images import FileIndex, find_files
from rankcut.data.readers.parsing import MAX_LABEL_BYTES, XML_ERRORS, parse_image_size, read_xml
from rankcut.data.readers.postprocessing import (
    drop_duplicate_images,
    report_difficult_objects,
    report_unlisted_images,
)
from rankcut.data.readers.regions import Region, build_polygon, build_rectangle
from rankcut.data.readers.voc_splits import is_xml, list_split_members

MASK_DIRECTORIES = {"SegmentationClass", "SegmentationObject"}


def read_voc(root: Path) -> RawDataset:
    dataset = RawDataset("voc")
    image_index = FileIndex(find_files(root))
    difficult_count = 0
    for split, file in list_split_members(root, image_index.files, dataset):
        if not is_xml(file):  # a background image
            dataset.add_image(split, AnnotatedImage(file))
            continue
        tree = _read_annotation_file(file, dataset)
        if tree is None:
            continue
        difficult_count += len(tree.findall("{*}object[{*}difficult='1']"))
        recorded_name = f"{_get_text(tree, 'folder')}/{_get_text(tree, 'filename')}"
        if path := dataset.resolve_image_for_label(file, recorded_name, image_index):
            dataset.add_image(split, _parse_image(path, tree, file, dataset))
    drop_duplicate_images(dataset)
    report_difficult_objects(difficult_count, root, dataset)
    image_paths = [path for path in image_index.files if MASK_DIRECTORIES.isdisjoint(path.parts)]
    report_unlisted_images(image_paths, root, dataset)
    dataset.names = infer_class_names(dataset.iterate_class_names())
    return dataset


def _read_annotation_file(file: Path, dataset: RawDataset) -> Element | None:
    try:
        tree = read_xml(file, MAX_LABEL_BYTES)
    except XML_ERRORS as error:
        dataset.add_finding("refused", file, f"is not valid XML ({error}). Fix or remove it")
        return None
    if tree.tag.rpartition("}")[2] != "annotation":
        dataset.add_finding("dropped", file, "is not a VOC annotation")
        return None
    return tree


def _parse_image(path: Path, tree: Element, file: Path, dataset: RawDataset) -> AnnotatedImage:
    """Return the image at `path` with the objects of `tree`, up to the first invalid one."""
    image = AnnotatedImage(path)
    location = str(file)
    try:
        image.size = parse_image_size(_get_text(tree, "size/width"), _get_text(tree, "size/height"))
        for number, element in enumerate(tree.findall("{*}object"), 1):
            location = f"{file}: object {number}"
            if _get_text(element, "deleted") == "1":
                dataset.add_finding("dropped", location, "an object that is marked as deleted")
                continue
            name = _get_text(element, "name")
            if not name:
                raise ValueError("`name` is empty")
            image.annotations.append(_parse_region(element).to_annotation(name, location))
            if parts := element.findall("{*}part"):
                message = f"its {len(parts)} parts, which are not objects"
                dataset.add_finding("dropped", location, message)
    except ValueError as error:
        message = f"must have a name, and numbers for size, xmin, ymin, xmax and ymax ({error})"
        dataset.add_finding("refused", location, message)
    return image


def _parse_region(element: Element) -> Region:
    if (box := element.find("{*}bndbox")) is not None:
        x1, y1, x2, y2 = _parse_numbers(box, "xmin", "ymin", "xmax", "ymax")
        degrees = _parse_rotation(element)
        if degrees is None:
            return Region((x1, y1, x2, y2), RawGeometry())
        return build_rectangle((x1, y1, x2, y2), degrees)
    if (box := element.find("{*}robndbox")) is not None:  # from roLabelImg
        x, y, width, height, radians = _parse_numbers(box, "cx", "cy", "w", "h", "angle")
        return build_rectangle(convert_center_box(x, y, width, height), math.degrees(radians))
    points = element.iterfind("{*}polygon/{*}pt")  # LabelMe 3.0 XML, which CVAT exports
    return build_polygon(_parse_numbers(point, "x", "y") for point in points)


def _parse_rotation(element: Element) -> float | None:
    """Return CVAT's `rotation` attribute in degrees, if `element` has one."""
    for attribute in element.iterfind("{*}attributes/{*}attribute"):
        if _get_text(attribute, "name") == "rotation":
            return float(_get_text(attribute, "value"))
    return None


def _parse_numbers(element: Element, *tags: str) -> list[float]:
    """Return the value of each child in `tags`. A decimal comma is accepted."""
    return [float(_get_text(element, tag).replace(",", ".")) for tag in tags]


def _get_text(element: Element, path: str) -> str:
    """Return the text of the descendant at `path` in any namespace, or an empty string."""
    return element.findtext("/".join("{*}" + tag for tag in path.split("/")), "").strip()
