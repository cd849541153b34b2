"""Oriented bounding box heads, whose extra branch predicts an angle."""

from rankcut.layers.detect import ExtraBranchHeadKind
from rankcut.layers.row import Row


class OBBKind(ExtraBranchHeadKind):
    task = "obb"

    def get_min_extra_width(self, row: Row) -> int:
        return int(row.get_arg("ne"))


KINDS = {"OBB": OBBKind(), "OBB26": OBBKind()}
