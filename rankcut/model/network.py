"""An architecture with its layers, as pruning, block fitting and distillation run it."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils.tal import dist2bbox, make_anchors

from rankcut.device.optimizations import get_memory_format
from rankcut.layers.row import Layer
from rankcut.space.arch import Arch
from rankcut.space.layer_spec import pack_layer_inputs, trace_layers
from rankcut.tasks import TASKS
from rankcut.tasks.outputs import Prediction
from rankcut.tasks.task import Task


class Network(nn.Module):
    """A model with the same state dict keys as Ultralytics' model.

    Unlike that model, it can share layers with another network and start from cached features.
    """

    def __init__(self, arch: Arch, layers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.arch = arch
        self.model: Layer = nn.ModuleList(
            layers or (spec.build_layer() for spec in trace_layers(arch))
        )
        self.strides = trace_layers(arch)[-1].strides
        self.eval()

    @property
    def task(self) -> Task:
        return TASKS[self.arch.task]

    @property
    def branch(self) -> str:
        """The branch that inference uses."""
        return "one2one" if self.arch.is_nms_free else "one2many"

    @property
    def branches(self) -> tuple[str, ...]:
        return ("one2many", "one2one") if self.arch.has_two_branches else ("one2many",)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def with_image_size(self, image_size: int) -> Self:
        """Return a network for another input size, which shares this one's layers."""
        return type(self)(replace(self.arch, imgsz=image_size), self.model)

    def resize_images(self, images: Tensor) -> Tensor:
        """Return the square `images` at this network's input size."""
        if self.arch.imgsz in (None, images.shape[-1]):
            return images
        return nn.functional.interpolate(images, self.arch.imgsz, mode="bilinear")

    def forward_features(
        self, images: Tensor, cached_features: Sequence[Tensor] = (), stop: int = -1
    ) -> list[Tensor]:
        """Return the output of every layer before index `stop`, which defaults to the head.

        `cached_features` holds the outputs of the first layers, which are not run again.
        """
        outputs = list(cached_features)
        for index in range(len(self.model))[len(outputs) : stop]:
            outputs.append(self.model[index](self.gather_inputs(index, images, outputs)))
        return outputs

    def gather_inputs(self, index: int, images: Tensor, outputs: Sequence[Tensor]) -> Any:
        """Return the input of layer `index`, from `images` and the earlier layers' `outputs`."""
        row = self.arch.rows[index]
        inputs = [outputs[source] if source >= 0 else images for source in row.sources]
        return pack_layer_inputs(row, inputs)

    def forward(self, images: Tensor, cached_features: Sequence[Tensor] = ()) -> Prediction:
        levels = self.gather_inputs(-1, images, self.forward_features(images, cached_features))
        return self.predict_branch(levels, self.branch)

    def predict_all_branches(
        self, images: Tensor, cached_features: Sequence[Tensor] = ()
    ) -> dict[str, Prediction]:
        levels = self.gather_inputs(-1, images, self.forward_features(images, cached_features))
        prototypes = self.task.compute_prototypes(self.model[-1], levels)
        return {branch: self._decode_branch(levels, branch, prototypes) for branch in self.branches}

    def predict_branch(self, levels: list[Tensor], branch: str) -> Prediction:
        """Run the head's `branch` on `levels`, the feature map of each detection level."""
        prototypes = self.task.compute_prototypes(self.model[-1], levels)
        return self._decode_branch(levels, branch, prototypes)

    def _decode_branch(
        self, levels: list[Tensor], branch: str, prototypes: Tensor | None
    ) -> Prediction:
        head = self.model[-1]
        raw = head.forward_head(levels, **getattr(head, branch))
        with torch.autocast(levels[0].device.type, enabled=False):
            raw = {
                name: value.float() if isinstance(value, Tensor) else value
                for name, value in raw.items()
            }
            shapes = tuple(level.shape[2:] for level in levels)
            points, strides, bins = _build_anchor_grid(
                shapes, self.strides, head.reg_max, self.device
            )
            edge_logits = raw["boxes"].unflatten(1, (4, -1))  # (batch, edge, bin, anchor)
            if head.reg_max > 1:
                distances = (edge_logits.softmax(2) * bins).sum(2)
            else:
                distances = edge_logits[:, :, 0]
            logits = raw["scores"].transpose(1, 2)
            prediction = Prediction(
                logits=logits,
                box_distributions=edge_logits.permute(0, 3, 1, 2),
                boxes=dist2bbox(distances.transpose(1, 2) * strides, points, xywh=False),
                anchor_points=points,
                strides=strides,
                grids=tuple(
                    (stride, height, width)
                    for stride, (height, width) in zip(self.strides, shapes, strict=True)
                ),
                task=self.task.name,
                extras=logits.new_empty(*logits.shape[:2], 0),
                prototypes=prototypes,
            )
            if self.task.shape_ops:
                return self.task.shape_ops.decode_prediction(prediction, raw, head)
            return prediction

    def to_device(self, device: torch.device) -> Self:
        memory_format = get_memory_format(device)
        return self.to(device, memory_format=memory_format)  # type: ignore[call-overload]

    def copy_fused(self) -> Self:
        """Return a frozen copy with its BatchNorms folded and both head branches kept."""
        copy = deepcopy(self).eval().requires_grad_(False)
        fuse_layers([*copy.model[:-1], *copy.model[-1].children()])
        return copy.to_device(self.device)


def fuse_layers(layers: Iterable[nn.Module]) -> None:
    """Fuse layers in place, exactly as Ultralytics does for inference."""
    container = BaseModel()
    container.model = nn.Sequential(*layers)
    container.fuse(verbose=False)


@lru_cache(maxsize=64)
def _build_anchor_grid(
    shapes: tuple[torch.Size, ...], strides: tuple[int, ...], reg_max: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the anchor points in pixels, the stride of each, and the distance of each DFL bin.

    The result is cached, because a step captured as a CUDA graph cannot copy from the host.
    """
    points, anchor_strides = make_anchors([torch.empty(0, 0, *shape) for shape in shapes], strides)
    return (
        (points * anchor_strides).to(device),
        anchor_strides.to(device),
        torch.arange(float(reg_max), device=device)[:, None],
    )
