"""Replace a network's activation function, and correct its BatchNorms by moment matching."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from rankcut.model.network import Network
from rankcut.space.arch import Arch

CALIBRATION_BATCH_COUNT = 2


@torch.no_grad()
def replace_activation(network: Network, arch: Arch, batches: Sequence[Tensor]) -> Network:
    """Return a copy of `network` with the activation of `arch`.

    Each BatchNorm is rescaled to keep its output's mean and standard deviation on `batches`, so
    that errors do not compound across layers. Distillation recovers the remaining error.
    """
    converted = Network(arch).to_device(network.device)
    converted.load_state_dict(network.state_dict())
    if not batches:
        return converted
    target_moments: dict[str, tuple[Tensor, Tensor]] = {}

    def record_moments(name: str, norm: nn.Module, args: object, output: Tensor) -> None:
        target_moments[name] = torch.std_mean(output, (0, 2, 3))

    def match_moments(
        name: str, norm: nn.BatchNorm2d, args: tuple[Tensor], output: Tensor
    ) -> Tensor:
        target_std, target_mean = target_moments[name]
        std, mean = torch.std_mean(output, (0, 2, 3))
        gain = (target_std + norm.eps) / (std + norm.eps)
        norm.weight.mul_(gain)
        norm.bias.sub_(mean).mul_(gain).add_(target_mean)
        return norm.forward(*args)

    images = torch.cat(list(batches[:CALIBRATION_BATCH_COUNT]))
    _run_with_batch_norm_hook(network, images, record_moments)
    _run_with_batch_norm_hook(converted, images, match_moments)
    return converted


def _run_with_batch_norm_hook(
    network: Network, images: Tensor, hook: Callable[..., Tensor | None]
) -> None:
    """Run `network`, calling `hook(name, module, args, output)` after each BatchNorm."""
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if isinstance(module, nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        network.predict_all_branches(images)
