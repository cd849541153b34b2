"""Channel pruning, block replacement and sensitivity estimation on a trained model."""

import pytest
import torch
from scipy.stats import spearmanr

from rankcut.layers import get_hidden_channels
from rankcut.prune.block_fit import replace_block
from rankcut.prune.candidate import FIT_STEPS, CandidateBuilder
from rankcut.prune.sensitivity import SensitivityEstimator
from rankcut.space.changes import Change
from rankcut.space.search_space import SearchSpace


@pytest.fixture
def builder(worker):
    return worker.cache.get_candidate_builder(worker.config.baseline)


def build_candidate(builder, change_text, fit_steps=FIT_STEPS):
    return builder.build_candidate([Change.parse(change_text)], fit_steps)


def measure_divergence(builder, child):
    return SensitivityEstimator(builder, builder.network.arch).measure_divergence(child)


def test_pruning_duplicate_channels_is_lossless(builder):
    for value in builder.network.model[3].state_dict().values():
        if value.ndim:
            value[1::2] = value[::2]
    assert measure_divergence(builder, build_candidate(builder, "3=width:16")) < 1e-3
    assert measure_divergence(builder, build_candidate(builder, "3=width:8")) > 1e-2


def test_sensitivity_correlates_with_measured_divergence(builder):
    arch = builder.network.arch
    changes = SearchSpace(("widths",)).list_changes(arch)[::2]
    sensitivity = SensitivityEstimator(builder, arch).estimate_sensitivity(changes)
    estimated = [sensitivity[change] for change in changes]
    measured = [
        measure_divergence(builder, builder.build_candidate([change])) for change in changes
    ]
    assert spearmanr(estimated, measured).statistic > 0.85


@pytest.mark.parametrize(
    "change_text", ["4=cib", "4=cib-lk", "4=dual", "4=dual-sum", "3=scdown", "head=light"]
)
def test_least_squares_and_training_each_lower_divergence(change_text, builder):
    initialized = replace_block(builder.network, Change.parse(change_text))
    fitted = build_candidate(builder, change_text, fit_steps=0)
    trained = build_candidate(builder, change_text)
    fitted_divergence = measure_divergence(builder, fitted)
    assert fitted_divergence < 0.7 * measure_divergence(builder, initialized)
    assert measure_divergence(builder, trained) < fitted_divergence


@pytest.mark.parametrize("change_text", ["6=dual", "6=dual:groups=2", "6=dual-sum"])
def test_stage_with_dualconv_can_be_pruned(change_text, builder, worker):
    batches = [images for images, _ in worker.cache.calibration_batches]
    parent = build_candidate(builder, change_text, fit_steps=0)
    dual_builder = CandidateBuilder(parent, batches, builder.divergence)
    dense_logits = dual_builder.pruner.network(batches[0]).logits
    torch.testing.assert_close(dense_logits, parent(batches[0]).logits, atol=1e-3, rtol=1e-3)

    child = build_candidate(dual_builder, "6=hidden:24", fit_steps=0)
    assert get_hidden_channels(child.arch.rows[6]) == 24
    assert child.arch.rows[6].edits == parent.arch.rows[6].edits
    assert measure_divergence(dual_builder, child) < 0.05
