"""Every block and reduction on every model family, from construction to a verified ONNX export."""

import itertools
from dataclasses import replace

import pytest
import torch

from rankcut.blocks import BLOCKS
from rankcut.deploy.files import write_model
from rankcut.layers.kind import LayerRole
from rankcut.model.checkpoint import Checkpoint, read_arch
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.reductions import REDUCTIONS
from rankcut.space.yaml_config import parse_arch, serialize_arch
from rankcut.train.detection_loss import compute_detection_loss
from rankcut.train.loop import TrainingOptions, train_module
from tests.support.models import FULL_SEARCH_SPACE, NANO_MODELS, build_calibrated_network

pytestmark = pytest.mark.usefixtures("ultralytics_guard")

# A search does not offer `levels`, and only other tasks' heads have `extra` and `proto`.
OPTIONS = [*BLOCKS, *(name for name in REDUCTIONS if name not in ("levels", "extra", "proto"))]
# The families after YOLOv8 already have the light head and self-attention.
INAPPLICABLE_CASES = list(itertools.product(NANO_MODELS[1:], ["light", "psa"]))
APPLICABLE_CASES = [
    case for case in itertools.product(NANO_MODELS, OPTIONS) if case not in INAPPLICABLE_CASES
]
FIRST_STAGE = 2


def shorten_arch(arch, option):
    """Return a short model with each module type of `arch` and its head, to apply `option` to.

    Export time is proportional to the node count. The model keeps the stem, the first stage, the
    last downsampling, the rows from SPPF on, one upsampling with its concatenation, and the last
    stage. It has one detection level, or two for `drop`.
    """
    config = serialize_arch(arch)
    backbone, neck = config["backbone"], config["head"]
    (pooling_index,) = arch.find_rows(LayerRole.POOLING)
    downsample = backbone[pooling_index - 2]
    backbone = [*backbone[: FIRST_STAGE + 1], downsample, *backbone[pooling_index:]]
    backbone[FIRST_STAGE][1] = 2 if option == "depth" else 1

    upsample, concat, *_, last_stage, head = neck
    neck = [upsample, [[-1, FIRST_STAGE], *concat[1:]], last_stage]
    levels = [len(backbone) + len(neck) - 1]
    if option == "drop":
        neck.append(downsample)
        levels.append(levels[0] + 1)
    neck.append([levels, *head[1:]])
    image_size = 96 if option == "size" else 64
    return parse_arch(config | {"backbone": backbone, "head": neck, "imgsz": image_size})


def list_option_changes(arch, option):
    return [change for change in FULL_SEARCH_SPACE.list_changes(arch) if change.name == option]


@pytest.mark.parametrize("name", NANO_MODELS)
def test_short_model_keeps_the_module_types_and_options_of_its_family(name):
    arch = replace(read_arch(name), imgsz=96)
    short_arch = shorten_arch(arch, option=None)
    assert {row.module for row in short_arch.rows} == {row.module for row in arch.rows}
    assert short_arch.has_two_branches == arch.has_two_branches
    assert short_arch.head.get_edit("light") == arch.head.get_edit("light")

    offered_options = {change.name for change in FULL_SEARCH_SPACE.list_changes(arch)}
    tested_options = {option for model, option in APPLICABLE_CASES if model == name}
    assert offered_options & set(OPTIONS) <= tested_options


@pytest.mark.parametrize(("name", "option"), INAPPLICABLE_CASES)
def test_block_that_a_family_already_has_is_not_offered(name, option):
    assert not list_option_changes(read_arch(name), option)


@pytest.mark.parametrize(("name", "option"), APPLICABLE_CASES)
def test_every_option_builds_trains_and_exports(name, option, tmp_path):
    arch = shorten_arch(read_arch(name, 3), option)
    change = list_option_changes(arch, option)[-1]
    images = torch.rand(2, 3, 64, 64)
    labels = torch.tensor([[[1.0, 8, 8, 40, 48]]] * 2)
    builder = CandidateBuilder(build_calibrated_network(arch), [images])
    network = builder.build_candidate([change], fit_steps=1)
    assert network.arch != arch

    def compute_loss(images, labels):
        return sum(
            compute_detection_loss(prediction, labels, branch)[0]
            for branch, prediction in network.predict_all_branches(images).items()
        )

    initial_weight = network.model[0].conv.weight.clone()
    train_module(network, compute_loss, iter([(images, labels)]), 1, 1e-4, TrainingOptions())
    assert not torch.equal(initial_weight, network.model[0].conv.weight)

    # `write_model` reloads model.yaml strictly, and raises if any file's outputs differ.
    checkpoint = Checkpoint(network, ("a", "b", "c"), {"imgsz": 64})
    assert write_model(checkpoint, arch, tmp_path, "onnx").stat().st_size > 1e6
