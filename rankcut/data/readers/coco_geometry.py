"""Parse the box, segmentation, keypoints and crowd flag of one COCO annotation record."""

from collections.abc import Iterable
from typing import Any

import hotcoco

from rankcut.data.boxes import (
    BoxXYXY,
    compute_rotated_corners,
    enclose_polygon,
    enclose_rotated_box,
    flatten_points,
)
from rankcut.data.geometry import RawGeometry


def is_crowd(record: dict[str, Any]) -> bool:
    """Return whether `record` is a crowd region.

    CVAT sets `iscrowd` on every mask to signal run-length encoding, and adds `attributes`.
    """
    if isinstance(record.get("attributes"), dict) and isinstance(record.get("segmentation"), dict):
        return False
    return bool(int(record.get("iscrowd") or 0))


def parse_box(record: dict[str, Any]) -> BoxXYXY | None:
    """Return the box from `bbox`, or else from `segmentation`, or None if that is invalid."""
    segmentation = record.get("segmentation")
    try:
        if record.get("bbox"):
            return enclose_rotated_box(_convert_bbox(record["bbox"]), _parse_rotation(record) or 0)
        if isinstance(segmentation, dict):
            rle = hotcoco.mask.frPyObjects(segmentation, *segmentation["size"])
            return _convert_bbox(hotcoco.mask.toBbox(rle))
        polygons = parse_geometry(record).polygons
        return enclose_polygon([float(value) for polygon in polygons for value in polygon])
    except (KeyError, TypeError, ValueError):
        return None


def parse_geometry(record: dict[str, Any]) -> RawGeometry:
    segmentation = record.get("segmentation") or []
    geometry = RawGeometry(keypoints=record.get("keypoints") or (), area=record.get("area"))
    if isinstance(segmentation, dict):
        return geometry._replace(rle=segmentation)
    if (degrees := _parse_rotation(record)) is not None:
        corners = compute_rotated_corners(_convert_bbox(record["bbox"]), degrees)
        return geometry._replace(polygons=[flatten_points(corners)])
    is_nested = all(isinstance(polygon, list) for polygon in segmentation)
    return geometry._replace(polygons=segmentation if is_nested else [segmentation])


def _convert_bbox(bbox: Iterable[Any]) -> BoxXYXY:
    x, y, width, height = map(float, bbox)
    return x, y, x + width, y + height


def _parse_rotation(record: dict[str, Any]) -> float | None:
    """Return CVAT's `rotation` of a box in degrees. A polygon or mask is already rotated."""
    attributes = None if record.get("segmentation") else record.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return rotation if isinstance(rotation, int | float) else None
