"""A minimal model around each entry of the layer registry."""

import torch
from torch import nn

from rankcut.layers import HEAD_KINDS
from rankcut.model.network import Network
from rankcut.space.reductions import HEAD_SITE
from rankcut.space.yaml_config import parse_arch
from tests.support.models import FULL_SEARCH_SPACE

INPUT_LAYER = 1  # the layer that feeds the example row
SITE = 2  # the example row, unless it is a head
STAGE_CHANGES = {"width", "hidden", "depth"}
STAGE_BLOCKS = {"cib", "cib-lk", "dual", "dual-sum"}
HEAD_CHANGES = {"box", "cls", "drop", "light", "nms-free"}
# The repeats, arguments and expected change names of a row. The key's first word is its module.
EXAMPLES = {
    "Conv": (1, [32, 3, 2], {"width", "scdown"}),
    "SCDown": (1, [32, 3, 2], {"width"}),
    "Concat": (1, [1], set()),
    "nn.Upsample": (1, [None, 2, "nearest"], set()),
    "SPPF": (1, [32, 5], {"width"}),
    "SPPF with a shortcut": (1, [32, 5, 3, True], set()),
    "C2f": (2, [32, True], STAGE_CHANGES | STAGE_BLOCKS),
    "C3k2": (2, [64, True], STAGE_CHANGES | STAGE_BLOCKS),
    "C2fCIB": (2, [32, True, True], STAGE_CHANGES | {"cib"}),
    "C3": (2, [32], STAGE_CHANGES | STAGE_BLOCKS),
    "C3 without shortcuts": (1, [32, False], {"width", "hidden"} | STAGE_BLOCKS),
    "C2": (2, [32, True], STAGE_CHANGES | STAGE_BLOCKS),
    "GhostConv": (1, [32, 3, 2], {"width"}),
    "C3Ghost": (2, [32], STAGE_CHANGES),
    "ELAN1": (1, [32, 32, 16], {"width", "hidden"}),
    "RepNCSPELAN4": (1, [32, 64, 32, 2], STAGE_CHANGES | STAGE_BLOCKS),
    "SPPELAN": (1, [32, 16], {"width", "hidden"}),
    "AConv": (1, [32], {"width"}),
    "ADown": (1, [32], {"width"}),
    "PSA": (1, [32, 4.0], {"hidden"}),
    "C2PSA": (2, [32, 4.0], {"hidden", "depth"}),
    "A2C2f": (2, [128, True, 4], STAGE_CHANGES),
    "A2C2f with a residual": (1, [32, True, 1, True, 1.2, 2.0], {"hidden"}),
    "A2C2f without attention": (2, [128, False, -1], STAGE_CHANGES | STAGE_BLOCKS),
    "Detect": (1, ["nc"], HEAD_CHANGES),
    "v10Detect": (1, ["nc"], HEAD_CHANGES - {"light"}),
    "Segment": (1, ["nc", 12, 24], HEAD_CHANGES | {"extra", "proto"}),
    "Segment26": (1, ["nc", 12, 24], HEAD_CHANGES | {"extra", "proto"}),
    "Pose": (1, ["nc", "kpt_shape"], HEAD_CHANGES | {"extra"}),
    "Pose26": (1, ["nc", "kpt_shape"], HEAD_CHANGES | {"extra"}),
    "OBB": (1, ["nc", 1], HEAD_CHANGES | {"extra"}),
    "OBB26": (1, ["nc", 1], HEAD_CHANGES | {"extra"}),
}
IMAGES = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def create_example_arch(name, **settings):
    """Return the architecture around `EXAMPLES[name]`, with the top-level yaml `settings`."""
    module = name.split()[0]
    repeats, args, _ = EXAMPLES[name]
    stem_width = 64 if module in HEAD_KINDS else 32
    backbone = [[-1, 1, "Conv", [8, 4, 4, 0]], [-1, 1, "Conv", [stem_width, 3, 2]]]
    if module in HEAD_KINDS:
        head = [[-1, 1, "Conv", [16, 3, 2]], [[1, 2], 1, module, args]]
    else:
        sources = [1, 1] if module == "Concat" else -1
        backbone += [[sources, repeats, module, args], [-1, 1, "Conv", [8, 1]]]
        head = [[[3], 1, "Detect", ["nc"]]]
    config = {"nc": 3, "reg_max": 4, "kpt_shape": [5, 3], "end2end": module.endswith("26")}
    return parse_arch(config | settings | {"backbone": backbone, "head": head})


def get_example_site(name):
    return HEAD_SITE if name.split()[0] in HEAD_KINDS else SITE


def build_random_network(arch):
    """Return a network whose channels all differ, scaled so that a signal reaches the head."""
    torch.manual_seed(0)
    network = Network(arch)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.data.uniform_(0.5, 1)
        elif weight.ndim == 4 and weight.requires_grad:
            weight.data.normal_(0, weight[0].numel() ** -0.5)
    return network


def compute_training_outputs(network, images=IMAGES):
    """Return all training-mode outputs of the head as one vector, with BatchNorm frozen."""
    head = network.model[-1]
    for module in head.modules():
        module.training = not isinstance(module, nn.BatchNorm2d)
    outputs = head(network.gather_inputs(-1, images, network.forward_features(images)))
    head.eval()
    return _flatten_outputs(outputs)


def _flatten_outputs(outputs):
    if isinstance(outputs, torch.Tensor):
        return outputs.flatten()
    if isinstance(outputs, dict):
        outputs = [value for key, value in outputs.items() if key != "feats"]
    return torch.cat([_flatten_outputs(output) for output in outputs])


def list_largest_reductions(arch, site):
    """Return the largest reduction of each dimension at `site` and at `INPUT_LAYER`."""
    reductions = {
        change.exclusion_group: change
        for change in FULL_SEARCH_SPACE.list_changes(arch)
        if change.is_reduction and change.name != "drop" and change.site in (INPUT_LAYER, site)
    }
    return list(reductions.values())
