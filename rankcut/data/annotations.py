"""The raw annotations that every reader returns, and their validation into a `Dataset`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rankcut.data.boxes import BoxXYXY, repair_box
from rankcut.data.class_names import ClassIndex
from rankcut.data.dataset import Dataset, Finding, Sample
from rankcut.data.geometry import AnnotationContext, InstanceShape, LabelSpec, RawGeometry
from rankcut.data.images import (
    IMAGE_DIRECTORY_NAMES,
    FileIndex,
    create_thumbnail,
    decode_image,
    filter_best_matches,
)
from rankcut.data.skeleton import Skeleton
from rankcut.errors import InputError
from rankcut.files import compute_digest

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
FORMATS_WITH_GEOMETRY = ("yolo", "coco", "ndjson", "dota")
NORMALIZED_SIZE = (1, 1)  # the `AnnotatedImage.size` of coordinates in [0, 1]


class Annotation(NamedTuple):
    class_name: str
    box: BoxXYXY
    location: str  # the file, and the line or entry
    crowd: bool = False
    geometry: RawGeometry = RawGeometry()


@dataclass
class AnnotatedImage:
    path: Path
    annotations: list[Annotation] = field(default_factory=list)
    # The width and height that the coordinates refer to. None means the decoded image's size.
    size: tuple[float, float] | None = None


@dataclass
class RawDataset:
    """The output of a reader: no image is decoded yet, and no box is validated."""

    format: str
    names: list[str] = field(default_factory=list)
    splits: dict[str, list[AnnotatedImage]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    skeleton: Skeleton | None = None

    def add_finding(self, action: str, location: str | Path, message: str) -> None:
        self.findings.append(Finding(action, str(location), message))

    def add_image(self, split: str, image: AnnotatedImage) -> None:
        self.splits.setdefault(split, []).append(image)

    def iterate_images(self) -> Iterator[AnnotatedImage]:
        return itertools.chain.from_iterable(self.splits.values())

    def iterate_annotations(self) -> Iterator[Annotation]:
        return (annotation for image in self.iterate_images() for annotation in image.annotations)

    def iterate_class_names(self) -> Iterator[str]:
        return (annotation.class_name for annotation in self.iterate_annotations())

    def resolve_image_for_label(
        self, label_file: Path, recorded_name: str, image_index: FileIndex
    ) -> Path | None:
        """Return the image of `label_file`, whose content refers to it as `recorded_name`."""
        matches = image_index.find_for_label_file(label_file, recorded_name)
        # Masks and rendered previews in other directories have the same name as their image.
        matches = filter_best_matches(
            matches, lambda match: match.parent.name.lower() in IMAGE_DIRECTORY_NAMES
        )
        message = "has no image of the same name. Restore the image, or remove this file"
        return self.resolve_unique_match(matches, label_file, message)

    def resolve_unique_match(
        self, matches: list[Path], location: str | Path, missing_message: str
    ) -> Path | None:
        """Return the first of `matches`, or record an error if it is empty or ambiguous.

        Matches in a single directory count as one image in several encodings.
        """
        if not matches:
            self.add_finding("refused", location, missing_message)
            return None
        for match in matches:
            if match.parent != matches[0].parent:
                message = f"matches both {matches[0]} and {match}. Rename or remove one of them"
                self.add_finding("refused", location, message)
                return None
        return matches[0]


def parse_split_name(name: str) -> str | None:
    """Return the split in a file or directory name, such as "val" for `instances_val2017`."""
    words = set("".join(char if char.isalpha() else " " for char in name.lower()).split())
    if "trainval" in words:
        return "trainval"
    return next((split for split, aliases in SPLIT_NAMES.items() if words & set(aliases)), None)


def infer_split(names: Iterable[str]) -> str:
    """Return the first split that occurs in the file or directory `names`. Default to "train"."""
    return next((split for split in map(parse_split_name, names) if split in SPLIT_NAMES), "train")


def build_dataset(raw: RawDataset, label_spec: LabelSpec | None = None) -> Dataset:
    """Decode the images of `raw`, repair its boxes, and parse the shapes of `label_spec`."""
    if label_spec:
        _validate_task(raw, label_spec)
    skeleton = raw.skeleton if label_spec and label_spec.has_keypoints else None
    names = tuple(name.strip() for name in raw.names)
    _validate_class_names(names)
    load_sample = partial(_load_sample, class_index=ClassIndex(names), label_spec=label_spec)
    splits: dict[str, list[Sample]] = {split: [] for split in raw.splits}
    findings = list(raw.findings)
    with ThreadPoolExecutor() as pool:
        for split, images in raw.splits.items():
            for sample, sample_findings in pool.map(load_sample, images):
                findings += sample_findings
                if sample:
                    splits[split].append(replace(sample, skeleton=skeleton))
    return Dataset(raw.format, names, splits, findings)


def _validate_class_names(names: tuple[str, ...]) -> None:
    for name in names:
        if not name or any(char < " " for char in name):
            raise InputError(
                f"A class name must be non-empty and have no control characters, got {name!r}. "
                "Rename the class."
            )
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"Two classes are both named {name!r}. Classes are matched by name, so rename one."
            )


def _validate_task(raw: RawDataset, label_spec: LabelSpec) -> None:
    has_geometry = any(any(annotation.geometry) for annotation in raw.iterate_annotations())
    if label_spec.parse_shape and not has_geometry and raw.format not in FORMATS_WITH_GEOMETRY:
        raise InputError(
            f"The {raw.format} labels contain only boxes, but {label_spec.requirement}. "
            "Use labels for that task, or a detection model."
        )
    if label_spec.has_keypoints and not raw.skeleton:
        raise InputError(
            f"The dataset declares no keypoints, but {label_spec.requirement}. Use a data yaml "
            "with `kpt_shape`, COCO json whose categories have `keypoints`, or a model for "
            "another task."
        )
    if raw.skeleton and not label_spec.has_keypoints:
        raise InputError(
            f"This is a pose dataset, but {label_spec.requirement}. "
            "Use a pose model, or labels for the model's task."
        )


def _load_sample(
    image: AnnotatedImage, class_index: ClassIndex, label_spec: LabelSpec | None
) -> tuple[Sample | None, list[Finding]]:
    """Return the sample of `image`, or None if the image is unusable, and its findings."""
    try:
        pixels = decode_image(image.path)
    except InputError as error:
        return None, [Finding("refused", str(image.path), str(error))]
    height, width = pixels.shape[:2]
    scale, size_finding = _compute_label_scale(image, width, height)
    findings = [size_finding] if size_finding else []
    if size_finding and size_finding.action == "refused":
        return None, findings

    objects, shapes, seen_objects = [], [], set()
    for annotation in image.annotations:
        coordinates = [value * gain for value, gain in zip(annotation.box, scale * 2, strict=True)]
        box, action, message = repair_box(coordinates, width, height)
        labeled_object = class_index.find_index(annotation.class_name), box, annotation.crowd
        if labeled_object in seen_objects:
            action, message = "noted", "a duplicate box; both are counted, as in pycocotools"
        if action:
            findings.append(Finding(action, annotation.location, message))
        if not box:
            continue
        if label_spec and label_spec.parse_shape:
            context = AnnotationContext((width, height), scale, box, annotation.crowd)
            shapes.append(_build_shape(annotation, context, label_spec))
        objects.append(labeled_object)
        seen_objects.add(labeled_object)

    classes, boxes, crowd = zip(*objects, strict=True) if objects else ((), (), ())
    sample = Sample(
        path=image.path,
        width=width,
        height=height,
        pixel_digest=compute_digest(pixels.tobytes()),
        classes=np.array(classes, int),
        boxes=np.array(boxes, float).reshape(-1, 4),
        crowd=np.array(crowd, bool),
        thumbnail=create_thumbnail(pixels),
        shapes=tuple(shapes),
    )
    return sample, findings


def _compute_label_scale(
    image: AnnotatedImage, width: int, height: int
) -> tuple[tuple[float, float], Finding | None]:
    """Return the factors from label coordinates to pixels, and a finding if the sizes differ."""
    if not (image.size and image.annotations):
        return (1.0, 1.0), None
    label_width, label_height = image.size
    scale = width / label_width, height / label_height
    if image.size == NORMALIZED_SIZE or scale == (1, 1):
        return scale, None
    mismatch = (
        f"is {width}x{height} after EXIF rotation, but its labels declare "
        f"{label_width:g}x{label_height:g}"
    )
    if image.size == (height, width):
        message = f"{mismatch}. Rotate the image to match its labels, or label it again"
        return scale, Finding("refused", str(image.path), message)
    return scale, Finding("repaired", str(image.path), f"{mismatch}; rescaled its boxes")


def _build_shape(
    annotation: Annotation, context: AnnotationContext, label_spec: LabelSpec
) -> InstanceShape:
    assert label_spec.parse_shape
    try:
        shape = label_spec.parse_shape(annotation.geometry, context)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{annotation.location}: has invalid geometry ({error}). Fix or remove the label."
        ) from error
    if not shape:
        raise InputError(
            f"{annotation.location}: the label is {annotation.geometry}, but "
            f"{label_spec.requirement}. Use labels for that task, or a model for another task."
        )
    return shape
