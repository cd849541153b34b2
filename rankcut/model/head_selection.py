"""Select the inference branch of a head that has two, as in YOLO26 and YOLOv10."""

from copy import deepcopy
from typing import Any

import ultralytics
from ultralytics.utils.checks import parse_version

from rankcut.errors import InputError
from rankcut.model.network import Network

ONE_TO_MANY_SINCE = (8, 4, 142)  # earlier Ultralytics releases default to one-to-one


def uses_one_to_one_head(head: Any, version: str | None) -> bool:
    """Return whether the saved `head` predicts with its one-to-one branch.

    Training sets the flag when it validates. Without it, the default of Ultralytics' `version`
    applies.
    """
    if getattr(head, "one2one_cv2", None) is None:
        return False
    release = parse_version(version or ultralytics.__version__)
    return bool(getattr(head, "_end2end", release < ONE_TO_MANY_SINCE))


def select_head(network: Network, one_to_one: bool) -> Network:
    """Return a copy of `network` that is evaluated and exported with the selected branch."""
    arch = network.arch
    if one_to_one and not arch.has_two_branches:
        raise InputError("This model has no one-to-one head. The block nms-free adds one.")
    layers = deepcopy(network.model)
    layers[-1].end2end = one_to_one
    return Network(arch.with_row(-1, arch.head.with_edits(nms_free=one_to_one)), layers)
