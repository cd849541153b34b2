"""The polygons, masks and keypoints of a label: raw, and parsed for a task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class RawGeometry(NamedTuple):
    """Unvalidated geometry, in the same units as the label's box."""

    polygons: Sequence[Sequence[float]] = ()  # each is a flat sequence x1, y1, x2, y2, ...
    rle: Mapping[str, Any] | None = None  # a mask in COCO's run-length encoding
    keypoints: Sequence[float] = ()  # a flat sequence of x, y, visibility
    area: float | None = None
    is_rectangle: bool = False  # `polygons` holds the corners of a box, not an object's outline

    def __str__(self) -> str:
        """Describe the kind of label, for error messages."""
        if self.is_rectangle:
            return "only a box"
        if self.rle:
            return "a mask"
        if len(self.polygons) > 1:
            return f"{len(self.polygons)} polygons"
        if self.polygons:
            return f"a polygon of {len(self.polygons[0]) // 2} points"
        return "a box with keypoints" if self.keypoints else "only a box"


@dataclass(frozen=True, eq=False)
class InstanceShape:
    """A polygon, an oriented box or keypoints. Augmentation transforms `points` for all three."""

    points: np.ndarray  # (n, 2) in pixels; NaN for an unlabeled keypoint
    mask: dict[str, Any] | None = None  # run-length encoded, for evaluation
    area: float | None = None  # in pixels, if the label declares it


class AnnotationContext(NamedTuple):
    """The image size and repaired box that are needed to parse a label's geometry."""

    image_size: tuple[int, int]  # width and height
    scale: tuple[float, float]  # x and y factors from label coordinates to pixels
    box: tuple[float, ...]  # x1, y1, x2, y2 in pixels
    crowd: bool

    def scale_points(self, coordinates: Sequence[float]) -> np.ndarray:
        """Convert flat label `coordinates` to an (n, 2) array in pixels."""
        points = np.array(coordinates, float).reshape(-1, 2) * self.scale
        if not np.isfinite(points).all():
            raise ValueError("a coordinate is not a number")
        return points


# A parser returns None if the label lacks the geometry that its task requires.
ShapeParser = Callable[[RawGeometry, AnnotationContext], InstanceShape | None]


@dataclass(frozen=True)
class LabelSpec:
    """The labels that a task requires."""

    requirement: str  # for error messages, such as "a pose model needs keypoints"
    parse_shape: ShapeParser | None = None  # None if the task uses only boxes
    has_keypoints: bool = False
