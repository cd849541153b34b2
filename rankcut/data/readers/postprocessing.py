"""Post-processing that several readers use: grouped shapes, duplicate and unlisted images."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from rankcut.data.annotations import AnnotatedImage, Annotation, RawDataset
from rankcut.data.class_names import normalize_class_name
from rankcut.data.readers.regions import Region, merge_regions


def merge_groups(
    shapes: Iterable[tuple[Hashable | None, Annotation]], dataset: RawDataset
) -> list[Annotation]:
    """Return one annotation for each object in `shapes`, a sequence of (group id, shape) pairs.

    Shapes with the same class and group id are parts of one object. None means no group.
    """
    objects: dict[Hashable, list[Annotation]] = {}
    for index, (group_id, shape) in enumerate(shapes):
        key = index if group_id is None else (normalize_class_name(shape.class_name), group_id)
        objects.setdefault(key, []).append(shape)
    annotations = []
    for parts in objects.values():
        annotation = parts[0]
        if len(parts) > 1:
            message = f"merged {len(parts)} shapes with the same label and group id into one object"
            dataset.add_finding("noted", annotation.location, message)
            region = merge_regions([Region(part.box, part.geometry) for part in parts])
            annotation = region.to_annotation(annotation.class_name, annotation.location)
        annotations.append(annotation)
    return annotations


def drop_duplicate_images(dataset: RawDataset) -> None:
    """Keep one entry for each image of a split: the first of those with the most boxes."""
    for split, images in dataset.splits.items():
        images_by_path: dict[Path, AnnotatedImage] = {}
        for image in images:
            previous = images_by_path.get(image.path)
            if previous:
                message = f"is labeled twice in {split}; kept the labels with the most boxes"
                dataset.add_finding("dropped", image.path, message)
            if not previous or len(image.annotations) > len(previous.annotations):
                images_by_path[image.path] = image
        dataset.splits[split] = list(images_by_path.values())


def report_unlisted_images(paths: Iterable[Path], source: Path, dataset: RawDataset) -> None:
    """Add a finding at `source` for the image `paths` that are in no split of `dataset`."""
    unlisted = set(paths) - {image.path for image in dataset.iterate_images()}
    if unlisted:
        message = f"{len(unlisted)} images that no annotation refers to, such as {min(unlisted)}"
        dataset.add_finding("dropped", source, message)


def report_unsupported_shape(shape_type: str, location: str, dataset: RawDataset) -> None:
    dataset.add_finding("dropped", location, f"a {shape_type} shape, which is not a box or an area")


def report_difficult_objects(count: int, source: Path, dataset: RawDataset) -> None:
    if count:
        message = f"{count} objects marked difficult are treated as ordinary objects"
        dataset.add_finding("noted", source, message)
