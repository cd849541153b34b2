"""The bounding box and the outline or mask of each kind of shape that annotation tools draw.

Coordinates are in pixels, and angles in degrees, clockwise.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import hotcoco
import numpy as np

from rankcut.data.annotations import Annotation
from rankcut.data.boxes import (
    BoxXYXY,
    Point,
    compute_rotated_corners,
    enclose_ellipse,
    enclose_points,
    flatten_points,
    rotate_points,
)
from rankcut.data.geometry import RawGeometry
from rankcut.data.images import MAX_PIXELS

ELLIPSE_VERTEX_COUNT = 64


class Region(NamedTuple):
    box: BoxXYXY
    geometry: RawGeometry

    def to_annotation(self, class_name: str, location: str) -> Annotation:
        return Annotation(class_name, self.box, location, geometry=self.geometry)


def build_polygon(points: Iterable[Sequence[float]]) -> Region:
    vertices = [(float(x), float(y)) for x, y in points]
    if not np.isfinite(vertices).all():
        raise ValueError("a coordinate is not a number")
    return Region(enclose_points(vertices), RawGeometry(polygons=[flatten_points(vertices)]))


def build_rectangle(box: BoxXYXY, degrees: float = 0, pivot: Point | None = None) -> Region:
    """Return a rectangle that is rotated about `pivot`, which defaults to its center."""
    polygon = build_polygon(compute_rotated_corners(box, degrees, pivot))
    geometry = polygon.geometry._replace(is_rectangle=True)
    return Region(polygon.box if degrees else box, geometry)


def build_ellipse(center: Point, x_radius: float, y_radius: float, degrees: float = 0) -> Region:
    x, y = center
    angles = np.linspace(0, math.tau, ELLIPSE_VERTEX_COUNT, endpoint=False)
    vertices = [(x + x_radius * math.cos(a), y + y_radius * math.sin(a)) for a in angles]
    polygon = build_polygon(rotate_points(vertices, degrees, center))
    return Region(enclose_ellipse(x, y, x_radius, y_radius, degrees), polygon.geometry)


def build_mask(
    crop: np.ndarray, origin: tuple[int, int], image_size: tuple[float, float] | None
) -> Region:
    """Return the nonzero pixels of `crop`, whose top left pixel is at `origin` in the image.

    Without `image_size` the region has only its box.
    """
    rows, columns = np.nonzero(crop)
    x, y, width, height = cv2.boundingRect((crop > 0).astype(np.uint8))
    left, top = origin
    box = left + x, top + y, left + x + width, top + y + height
    if not image_size:
        return Region(box, RawGeometry())
    mask = np.zeros(validate_mask_shape(*image_size), bool, order="F")
    rows, columns = rows + top, columns + left
    is_inside = (rows >= 0) & (rows < mask.shape[0]) & (columns >= 0) & (columns < mask.shape[1])
    mask[rows[is_inside], columns[is_inside]] = True
    return Region(box, RawGeometry(rle=hotcoco.mask.encode(mask)))


def validate_mask_shape(width: float, height: float) -> tuple[int, int]:
    """Return the array shape of a mask, or raise ValueError if it is too large to allocate."""
    if not width * height <= MAX_PIXELS:
        raise ValueError(f"a mask must have at most {MAX_PIXELS} pixels, got {width}x{height}")
    return int(height), int(width)


def merge_regions(regions: Sequence[Region]) -> Region:
    """Return the union of the parts of one object. A rectangle around other parts adds no area."""
    box = enclose_points(point for part in regions for point in (part.box[:2], part.box[2:]))
    is_rectangle = all(part.geometry.is_rectangle for part in regions)
    parts = [part.geometry for part in regions if is_rectangle or not part.geometry.is_rectangle]
    polygons = [polygon for part in parts for polygon in part.polygons]
    rles = [dict(part.rle) for part in parts if part.rle]
    if not rles:
        return Region(box, RawGeometry(polygons=polygons, is_rectangle=is_rectangle))
    if polygons:
        rles += hotcoco.mask.frPyObjects(polygons, *rles[0]["size"])
    return Region(box, RawGeometry(rle=hotcoco.mask.merge(rles)))
