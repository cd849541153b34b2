"""Object detection with axis-aligned boxes. The other tasks extend it."""

from torch import Tensor
from torchvision.ops import nms
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.ops import xywh2xyxy

from rankcut.data.demo import DETECTION_DEMO
from rankcut.data.geometry import LabelSpec
from rankcut.tasks.task import Task

CLASS_OFFSET = 1e5  # pixels


def parse_exported_boxes(
    boxes: Tensor, extras: Tensor, is_postprocessed: bool
) -> tuple[Tensor, Tensor]:
    return boxes if is_postprocessed else xywh2xyxy(boxes), extras


def offset_boxes_by_class(rows: Tensor) -> Tensor:
    """Return the boxes of `rows`, shifted by class so that one NMS call handles all classes."""
    return rows[:, :4] + rows[:, 5:6] * CLASS_OFFSET


def apply_nms(rows: Tensor, extras: Tensor, iou_threshold: float) -> Tensor:
    return nms(offset_boxes_by_class(rows), rows[:, 4], iou_threshold)


DETECT = Task(
    name="detect",
    ap_name="AP",
    label_spec=LabelSpec("a detection model needs boxes or polygons"),
    model_class=DetectionModel,
    trainer_class=DetectionTrainer,
    parse_exported_boxes=parse_exported_boxes,
    apply_nms=apply_nms,
    demo=DETECTION_DEMO,
)
