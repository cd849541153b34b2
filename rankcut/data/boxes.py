"""Compute and repair axis-aligned bounding boxes. Angles are in degrees, clockwise."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

CLIP_TOLERANCE = 0.01  # a box that exceeds its image by at most this many pixels has no finding

BoxXYXY = tuple[float, float, float, float]
Point = tuple[float, float]


class BoxRepair(NamedTuple):
    box: BoxXYXY | None  # None if the box is unusable
    action: str = ""  # of the finding to report; empty if there is none
    message: str = ""


def repair_box(coordinates: list[float], width: int, height: int) -> BoxRepair:
    """Sort the x1, y1, x2, y2 in `coordinates`, and clip them to a `width` by `height` image."""
    if not all(map(math.isfinite, coordinates)):
        return BoxRepair(None, "refused", "a coordinate is not a number. Fix or remove the box")
    x1, x2 = sorted(coordinates[::2])
    y1, y2 = sorted(coordinates[1::2])
    if x1 == x2 or y1 == y2:
        return BoxRepair(None, "dropped", "a box with zero area")
    box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
    if box[0] >= box[2] or box[1] >= box[3]:
        return BoxRepair(None, "dropped", "a box entirely outside its image")
    if [x1, y1, x2, y2] != coordinates:
        return BoxRepair(box, "repaired", "sorted the swapped corners of a box")
    if max(abs(new - old) for new, old in zip(box, coordinates, strict=True)) > CLIP_TOLERANCE:
        return BoxRepair(box, "repaired", "clipped a box to its image")
    return BoxRepair(box)


def convert_center_box(x: float, y: float, width: float, height: float) -> BoxXYXY:
    """Return the corners of the box that is centered at (`x`, `y`)."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def flatten_points(points: Iterable[Sequence[float]]) -> list[float]:
    return [value for point in points for value in point]


def enclose_points(points: Iterable[Sequence[float]]) -> BoxXYXY:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def enclose_polygon(coordinates: Sequence[float]) -> BoxXYXY:
    """Return the bounding box of the flat sequence x1, y1, x2, y2, ... in `coordinates`."""
    return enclose_points(zip(coordinates[::2], coordinates[1::2], strict=True))


def enclose_rotated_box(box: BoxXYXY, degrees: float) -> BoxXYXY:
    """Return the bounding box of `box` after a rotation about its center."""
    return enclose_points(compute_rotated_corners(box, degrees)) if degrees else box


def enclose_ellipse(
    x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0
) -> BoxXYXY:
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    half_width = math.hypot(x_radius * cos, y_radius * sin)
    half_height = math.hypot(x_radius * sin, y_radius * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def compute_rotated_corners(
    box: BoxXYXY, degrees: float, pivot: Point | None = None
) -> list[Point]:
    """Return the four corners of `box`, rotated about `pivot`, which defaults to its center."""
    x1, y1, x2, y2 = box
    center = (x1 + x2) / 2, (y1 + y2) / 2
    return rotate_points([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], degrees, pivot or center)


def rotate_points(points: Iterable[Point], degrees: float, pivot: Point) -> list[Point]:
    pivot_x, pivot_y = pivot
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x, y in points]
    return [(pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets]
