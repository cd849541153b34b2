"""Fisher information and second moments of each convolution's input channels.

One backward pass per batch, through a random projection of the detections, estimates the diagonal
of the Fisher information: the curvature of the divergence with respect to each input.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from rankcut.device.selection import autocast
from rankcut.layers.conv import get_kernels
from rankcut.measure.divergence import Divergence
from rankcut.model.network import Network

MAX_POSITIONS = 4096  # sampled from one batch of one feature map
# A position's weight is its squared gradient norm to this power. At 0, background would dominate.
POSITION_WEIGHT_EXPONENT = 0.75


class FisherStatistics:
    """Input statistics of `convs` on image `batches`, keyed by convolution name.

    Without images, the channels count as uncorrelated, and weight magnitude is the sensitivity.

    Attributes:
        moments: The (channels, channels) second moments, with positions weighted by gradient.
        sensitivity: For each channel, the divergence per unit of squared error in that channel.
    """

    def __init__(
        self,
        network: Network,
        convs: Mapping[str, nn.Conv2d],
        batches: Sequence[Tensor],
        divergence: Divergence,
    ) -> None:
        self._moment_sums: dict[str, Tensor] = {}
        self._weight_sums: dict[str, Tensor] = {}
        self._fisher_sums: dict[str, Tensor] = {}
        self._collect_gradients(network, convs, batches, divergence)

        self.moments: dict[str, Tensor] = {}
        self.sensitivity: dict[str, Tensor] = {}
        image_count = sum(map(len, batches))
        for name, conv in convs.items():
            if name in self._moment_sums:
                moments = self._moment_sums[name] / self._weight_sums[name]
                self.moments[name] = moments.cpu().double()
                self.sensitivity[name] = self._fisher_sums[name].cpu().double() / image_count
            else:
                squared_norms = get_kernels(conv).detach().square().sum((0, 2, 3))
                self.moments[name] = torch.eye(conv.in_channels).double()
                self.sensitivity[name] = squared_norms.cpu().double()

    def _collect_gradients(
        self,
        network: Network,
        convs: Mapping[str, nn.Conv2d],
        batches: Sequence[Tensor],
        divergence: Divergence,
    ) -> None:
        def attach_gradient_hook(name: str, conv: nn.Module, args: tuple[Tensor]) -> Tensor:
            # A view is a separate autograd node, so its gradient excludes other consumers.
            inputs = args[0].view_as(args[0])
            inputs.register_hook(partial(self._accumulate_batch, name, inputs.detach()))
            return inputs

        generator = torch.Generator().manual_seed(0)
        with ExitStack() as hooks:
            for name, conv in convs.items():
                hook = partial(attach_gradient_hook, name)
                hooks.enter_context(conv.register_forward_pre_hook(hook))
            for batch in batches:
                images = batch.detach().requires_grad_()
                with autocast(images.device):
                    predictions = network.predict_all_branches(images)
                projection = sum(
                    divergence.sample_fisher_projection(prediction, generator)
                    for prediction in predictions.values()
                )
                torch.autograd.grad(projection, images)  # type: ignore[arg-type]

    def _accumulate_batch(self, name: str, inputs: Tensor, gradient: Tensor) -> None:
        squared_gradient = gradient.float().square().nan_to_num(0, 0, 0)
        weights = squared_gradient.sum(1).flatten() ** POSITION_WEIGHT_EXPONENT + 1e-20
        total_weight = weights.sum()
        rows = inputs.permute(0, 2, 3, 1).flatten(0, 2)  # (positions, channels)
        if len(rows) > MAX_POSITIONS:
            # Systematic resampling, in proportion to the weights.
            spacing = total_weight / MAX_POSITIONS
            thresholds = (torch.arange(MAX_POSITIONS, device=inputs.device) + 0.5) * spacing
            indices = torch.searchsorted(weights.cumsum(0), thresholds).clamp(max=len(rows) - 1)
            rows = rows[indices]
            weights = spacing.expand(MAX_POSITIONS)
        rows = rows.float() * weights.sqrt()[:, None]
        self._moment_sums[name] = self._moment_sums.get(name, 0) + rows.T @ rows
        self._weight_sums[name] = self._weight_sums.get(name, 0) + total_weight
        self._fisher_sums[name] = self._fisher_sums.get(name, 0) + squared_gradient.sum((0, 2, 3))
