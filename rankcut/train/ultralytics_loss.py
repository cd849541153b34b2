"""Ultralytics' own label loss, for segmentation, pose and oriented boxes.

It synchronizes with the host, so it cannot be captured in a CUDA graph.
"""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from ultralytics.cfg import get_cfg

from rankcut.data.image_cache import to_device
from rankcut.data.skeleton import Skeleton
from rankcut.model.network import Network
from rankcut.tasks.outputs import Prediction
from rankcut.tasks.task import ShapeOps


class UltralyticsLoss:
    def __init__(self, network: Network, shape_ops: ShapeOps, skeleton: Skeleton | None) -> None:
        model_stub = SimpleNamespace(
            model=network.model,
            parameters=network.parameters,
            args=get_cfg(),
            kpt_oks_sigmas=skeleton.sigmas.tolist() if skeleton else None,
        )
        self.criterion = network.task.model_class.init_criterion(model_stub)
        self.shape_ops = shape_ops

    def __call__(self, predictions: dict[str, Prediction], labels: Tensor) -> Tensor:
        """Return the loss, averaged over the images and summed over the branches."""
        batch = self._build_batch(labels, predictions["one2many"].input_size[0])
        branch_losses = []
        with torch.autocast(labels.device.type, enabled=False):
            for branch, prediction in predictions.items():
                criterion = getattr(self.criterion, branch, self.criterion)
                loss_terms = criterion.loss(prediction.raw, batch)[0]
                branch_losses.append(loss_terms.sum())
        return torch.stack(branch_losses).sum() / len(labels)

    def _build_batch(self, labels: Tensor, image_size: int) -> dict[str, Tensor]:
        """Convert padded `labels` to Ultralytics' batch format."""
        image_targets = []
        for index, padded_rows in enumerate(labels.cpu().numpy()):
            rows = padded_rows[padded_rows[:, 3] > padded_rows[:, 1]]  # padding has no width
            points = np.stack((rows[:, 5::2], rows[:, 6::2]), 2)
            targets = self.shape_ops.build_targets(rows[:, 0], rows[:, 1:5], points, image_size)
            image_targets.append(targets | {"batch_idx": np.full(len(rows), index)})
        batch = {}
        for name in image_targets[0]:
            values = np.concatenate([targets[name] for targets in image_targets], dtype=np.float32)
            batch[name] = to_device(values, labels.device)
        return batch
