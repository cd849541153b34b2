"""Distinguish pose rows from polygon rows when the data yaml lacks `kpt_shape`."""

import statistics
from collections.abc import Sequence

import cv2
import numpy as np

MIN_KEYPOINTS = 2
MIN_EQUAL_LENGTH_FRACTION = 0.9  # pose rows have one length, apart from a few malformed ones
VISIBILITY_FLAGS = (0, 1, 2)
BOX_MARGIN = 0.1  # fraction of its box's size by which a keypoint may lie outside


def infer_keypoint_shape(rows: Sequence[Sequence[float]]) -> tuple[int, int] | None:
    """Return `kpt_shape` if `rows`, without their class, are boxes followed by keypoints."""
    if not rows:
        return None
    length = statistics.mode(map(len, rows))
    values = np.array([row for row in rows if len(row) == length], np.float32)
    if len(values) < MIN_EQUAL_LENGTH_FRACTION * len(rows):
        return None
    for dimensions in (3, 2):
        count, remainder = divmod(length - 4, dimensions)
        if remainder or count < MIN_KEYPOINTS:
            continue
        keypoints = values[:, 4:].reshape(len(values), count, dimensions)
        if dimensions == 3 and _has_visibility_flags(keypoints):
            return count, dimensions
        if np.mean(list(map(_resembles_pose_row, values, keypoints))) > 0.5:
            return count, dimensions
    return None


def _has_visibility_flags(keypoints: np.ndarray) -> bool:
    """Return whether every third value is a flag. A polygon on the image border has 0 and 1 too."""
    flags = keypoints[..., 2]
    has_inner_point = ((keypoints[..., :2] % 1 != 0).all(2) & (flags > 0)).any()
    return bool(np.isin(flags, VISIBILITY_FLAGS).all() and has_inner_point)


def _resembles_pose_row(row: np.ndarray, keypoints: np.ndarray) -> bool:
    """Return whether the keypoints lie in the row's box, in a way that polygon vertices do not.

    Read as a box, the first two vertices of a small polygon also enclose the others. But its
    second vertex is then inside that box too, and the others do not surround its center.
    """
    center, size = row[:2], row[2:4]
    points = keypoints[(keypoints > 0).all(1), :2]
    if len(points) < MIN_KEYPOINTS or cv2.isContourConvex(row.reshape(-1, 2)):
        return False
    is_in_box = (np.abs(np.vstack((size, points)) - center) <= (0.5 + BOX_MARGIN) * size).all(1)
    surrounds_center = cv2.pointPolygonTest(cv2.convexHull(points), center.tolist(), False) > 0
    fills_box = surrounds_center and (np.ptp(points, axis=0) > size / 2).all()
    return bool(is_in_box[1:].all() and (fills_box or not is_in_box[0]))
