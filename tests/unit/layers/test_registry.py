"""Every entry of the layer registry, each in a minimal model."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn

from rankcut.layers import HEAD_KINDS, LAYER_KINDS, build_dependency_graph, get_hidden_channels
from rankcut.layers.conv import get_kernels
from rankcut.measure.complexity import compute_complexity, compute_fixed_cost
from rankcut.measure.divergence import Divergence
from rankcut.measure.rank import compute_stage_ranks
from rankcut.model.network import Network
from rankcut.prune.candidate import CandidateBuilder
from rankcut.prune.channels import ChannelPruner, remove_levels
from rankcut.space.changes import Change, apply_plan, inherit_model_activation
from rankcut.space.reductions import HEAD_SITE
from rankcut.space.yaml_config import parse_arch, serialize_arch
from tests.support.layer_examples import (
    EXAMPLES,
    IMAGES,
    INPUT_LAYER,
    SITE,
    STAGE_BLOCKS,
    build_random_network,
    compute_training_outputs,
    create_example_arch,
    get_example_site,
    list_largest_reductions,
)
from tests.support.models import FULL_SEARCH_SPACE, apply_changes


@torch.no_grad()
def compute_relative_error(network, original):
    """Return the mean squared error of the example row's output, as a fraction of its variance."""
    actual = network.forward_features(IMAGES)[SITE]
    expected = original.forward_features(IMAGES)[SITE]
    return float((actual - expected).square().mean() / expected.var((0, 2, 3)).mean())


def zero_pruned_channels(pruner, pruned_arch):
    """Zero the weights that read each channel that pruning to `pruned_arch` would remove."""
    layers = Network(pruned_arch).model
    pruned_graph = build_dependency_graph(pruned_arch.rows, layers, pruned_arch.channels)
    kept_counts = {
        group.name: group.size
        for input_layout, _ in pruned_graph.conv_layouts.values()
        for group in input_layout
    }
    for name, (input_layout, _) in pruner.graph.conv_layouts.items():
        conv = pruner.graph.modules[name]
        if conv.groups > 1:
            continue
        group_kernels = get_kernels(conv).split([group.size for group in input_layout], 1)
        for group, kernels in zip(input_layout, group_kernels, strict=True):
            pruned_channels = pruner.rank_channels(group.name)[kept_counts.get(group.name, 0) :]
            kernels[:, pruned_channels] = 0


def has_silu(arch):
    return any(isinstance(module, nn.SiLU) for module in Network(arch).modules())


@pytest.mark.quick
def test_every_kind_has_an_example():
    assert {name.split()[0] for name in EXAMPLES} == set(LAYER_KINDS)


@pytest.mark.quick
@pytest.mark.parametrize("name", EXAMPLES)
def test_row_allows_exactly_the_expected_changes(name):
    changes = FULL_SEARCH_SPACE.list_changes(create_example_arch(name))
    site = get_example_site(name)
    _, _, expected_names = EXAMPLES[name]
    assert {change.name for change in changes if change.site == site} == expected_names
    assert any((change.site, change.name) == (INPUT_LAYER, "width") for change in changes)


@pytest.mark.parametrize("name", EXAMPLES)
@torch.no_grad()
def test_pruning_dead_channels_preserves_the_outputs(name):
    arch = create_example_arch(name)
    network = build_random_network(arch)
    initial_state = deepcopy(network.state_dict())
    initial_outputs = compute_training_outputs(network)
    reductions = list_largest_reductions(arch, get_example_site(name))
    channel_reductions = [change for change in reductions if change.name != "depth"]
    assert channel_reductions
    for change in channel_reductions:
        network.load_state_dict(initial_state)
        pruned_arch = apply_plan(arch, [change])
        pruner = ChannelPruner(network, (), Divergence(torch.ones(3)))
        zero_pruned_channels(pruner, pruned_arch)
        expected = compute_training_outputs(network)
        assert not torch.allclose(expected, initial_outputs, atol=1e-3), change
        actual = compute_training_outputs(pruner.prune_channels(pruned_arch))
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.quick
def test_head_row_exposes_its_task_arguments():
    assert create_example_arch("Pose").head.get_arg("kpt_shape") == (5, 3)
    assert create_example_arch("Segment26").head.get_arg("nm") == 12
    assert create_example_arch("OBB").head.get_arg("ne") == 1


@pytest.mark.quick
@pytest.mark.parametrize("name", HEAD_KINDS)
@torch.no_grad()
def test_dropping_a_level_preserves_the_other_levels_logits(name):
    arch = create_example_arch(name)
    network = build_random_network(arch)
    pruned = remove_levels(network, apply_changes(arch, "head=drop:1"))
    assert torch.equal(pruned(IMAGES).logits, network(IMAGES).logits[:, :64])
    assert compute_training_outputs(pruned).isfinite().all()


@pytest.mark.quick
@pytest.mark.parametrize("name", ["Segment", "Pose", "OBB"])
def test_new_one_to_one_branch_copies_the_extra_branch(name):
    builder = CandidateBuilder(build_random_network(create_example_arch(name)))
    head = builder.build_candidate([Change(HEAD_SITE, "nms-free")]).model[-1]
    torch.testing.assert_close(head.one2one_cv4.state_dict(), head.cv4.state_dict())


@pytest.mark.parametrize(
    "name", ["C3", "C3 without shortcuts", "C2", "RepNCSPELAN4", "A2C2f without attention"]
)
@pytest.mark.parametrize("block", sorted(STAGE_BLOCKS))
def test_block_is_fitted_in_any_stage_and_can_then_be_pruned(name, block):
    network = build_random_network(create_example_arch(name))
    plan = [Change(SITE, block)]
    unfitted = CandidateBuilder(network).build_candidate(plan)
    fitted = CandidateBuilder(network, [IMAGES]).build_candidate(plan, fit_steps=0)
    assert compute_relative_error(fitted, network) < 0.8 * compute_relative_error(unfitted, network)
    if block != "cib-lk":
        assert compute_complexity(fitted.arch).flops < compute_complexity(network.arch).flops

    hidden_channels = get_hidden_channels(fitted.arch.rows[SITE]) // 2
    pruned = CandidateBuilder(fitted).build_candidate([Change(SITE, "hidden", hidden_channels)])
    pruned_row = pruned.arch.rows[SITE]
    assert (pruned_row.block, get_hidden_channels(pruned_row)) == (block, hidden_channels)
    assert compute_training_outputs(pruned).isfinite().all()
    assert parse_arch(serialize_arch(pruned.arch)) == pruned.arch


@pytest.mark.quick
@pytest.mark.parametrize("changes", ["", "2=cib-lk", "2=dual", "2=hidden:16"])
def test_elan_stage_can_inherit_the_model_activation(changes):
    arch = create_example_arch("RepNCSPELAN4", activation="nn.ReLU()")
    arch = arch.with_row(SITE, inherit_model_activation(arch.rows[SITE], arch.activation))
    assert not has_silu(apply_changes(arch, changes))


@pytest.mark.quick
def test_block_preserves_the_silu_that_an_elan_stage_was_trained_with():
    arch = create_example_arch("RepNCSPELAN4", activation="nn.ReLU()")
    assert has_silu(apply_changes(arch, "2=dual"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "conv_name", "channel_count"),
    [
        ("C3", "m.1.cv2", 16),
        ("C2", "m.1.cv2", 16),
        ("C3Ghost", "m.1.conv.2.cv1", 8),
        ("ELAN1", "cv3", 16),
        ("RepNCSPELAN4", "cv3.1", 32),
        ("A2C2f", "m.1.1.mlp.1", 64),
        ("A2C2f without attention", "m.1.m.1.cv2", 32),
    ],
)
def test_stage_rank_is_that_of_its_last_inner_convolution(name, conv_name, channel_count):
    network = Network(create_example_arch(name))
    weight = network.model[SITE].get_submodule(conv_name).conv.weight.data.zero_()
    weight[:3, :3, 0, 0] = torch.eye(3)
    ranks = [(stage.layer, stage.rank) for stage in compute_stage_ranks(network)]
    assert ranks == [(SITE, 3 / channel_count)]


@pytest.mark.quick
def test_layers_concatenated_before_adown_cannot_be_pruned():
    arch = create_example_arch("Concat")
    arch = arch.with_row(3, replace(arch.rows[3], module="ADown", args=(16,)))
    changes = FULL_SEARCH_SPACE.list_changes(arch)
    assert {change.site for change in changes if change.name == "width"} == {3}


@pytest.mark.quick
def test_fixed_cost_counts_the_layers_that_no_change_affects():
    arch = create_example_arch("C3")
    assert compute_fixed_cost(arch.with_row(0, replace(arch.rows[0], args=(16, 3, 2)))) == (0, ())

    # C3x is not in the registry, and two convolutions already have the minimum channel count.
    arch = replace(arch.with_row(SITE, replace(arch.rows[SITE], module="C3x")), imgsz=64)
    conv_flops = 2 * 16**2 * 3 * 8 * 4**2 + 2 * 8**2 * 32 * 8
    stage_flops = 2 * 8**2 * (2 * 32 * 16 + 32 * 32 + 4 * 3 * 16 * 16)
    expected_fraction = (conv_flops + stage_flops) / compute_complexity(arch).flops
    assert compute_fixed_cost(arch) == (expected_fraction, ("C3x", "Conv"))
