from dataclasses import replace

import pytest

from rankcut.search.ap_model import APModel
from rankcut.search.evaluator import Observation
from rankcut.search.objective import (
    BudgetObjective,
    Decision,
    MaxDropObjective,
    create_objective,
    rank_candidates,
    select_alternatives,
)
from tests.support.fake_evaluator import BASELINE, BASELINE_AP, NO_DROP

pytestmark = pytest.mark.quick


def create_trial(number, cost, ap_drop, divergence=None, standard_error=0.4):
    """Without `divergence`, the trial's fitted AP drop equals its measured one."""
    return Observation(number, 0, cost, ap_drop, standard_error, divergence, 100, 100)


def fit_ap_model(*trials):
    return APModel([BASELINE, *trials], BASELINE_AP)


def create_unfitted_model(*costs_and_drops):
    return fit_ap_model(
        *(create_trial(number, *pair) for number, pair in enumerate(costs_and_drops, 1))
    )


def list_alternatives(ap_model, decision):
    alternatives = select_alternatives(ap_model, NO_DROP, decision)
    return [(max_drop, trial.number) for max_drop, trial in alternatives]


def test_create_objective_ignores_max_drop_under_budget():
    assert create_objective(1, None) == MaxDropObjective(1)
    assert create_objective(1, 0.5) == BudgetObjective(0.5)


def test_budget_ranks_by_ap_drop_and_ignores_rejections():
    ap_model = create_unfitted_model((0.6, -0.2), (0.4, 0.6), (0.3, 0.9))
    decision = Decision(winner=1, max_drop=0, rejected=(2,))
    ranking = rank_candidates(ap_model, BudgetObjective(0.5), decision)
    assert [trial.number for trial in ranking] == [2, 3]


@pytest.mark.parametrize(("measured_drop", "expected_winner"), [(0.3, 5), (0.6, 4)])
def test_fit_overrules_score_only_within_noise_margin(measured_drop, expected_winner):
    trials = [create_trial(n, 0.9 - 0.1 * n, -0.5, 0.005 * n) for n in range(1, 5)]
    cheapest = create_trial(5, 0.3, measured_drop, 0.022)
    ap_model = fit_ap_model(*trials, cheapest)
    assert ap_model.estimate_ap_drop(cheapest) < 0
    assert rank_candidates(ap_model, NO_DROP)[0].number == expected_winner


@pytest.mark.parametrize("standard_error", [0.01, 0.4, 2])
def test_fitted_drop_must_be_within_max_drop_at_any_noise(standard_error):
    costlier = create_trial(1, 0.6, -0.2, 0.01, standard_error)
    cheaper = create_trial(2, 0.3, 0.5, 0.05, standard_error)
    ap_model = fit_ap_model(costlier, cheaper)
    assert 0 < ap_model.estimate_ap_drop(cheaper) < 0.75
    assert rank_candidates(ap_model, MaxDropObjective(0))[0] == costlier
    assert rank_candidates(ap_model, MaxDropObjective(0.75))[0] == cheaper


def test_rejected_trial_is_neither_ranked_nor_listed():
    ap_model = create_unfitted_model((0.6, -0.2), (0.4, -0.1), (0.2, 1.5))
    decision = Decision(winner=0, max_drop=0, rejected=(2,))
    assert rank_candidates(ap_model, NO_DROP, decision)[0].number == 0
    assert list_alternatives(ap_model, decision) == [(0, 0), (0.5, 1), (2, 3)]


@pytest.mark.parametrize(
    ("max_drop", "expected"),
    [(0, [(0, 2)]), (0.7, [(0, 1), (0.7, 2)]), (None, [(0, 1), (0.6, 2)])],
)
def test_recorded_winner_is_listed_under_any_objective(max_drop, expected):
    ap_model = create_unfitted_model((0.6, -0.2), (0.4, 0.6), (0.3, 0.9))
    assert list_alternatives(ap_model, Decision(2, max_drop)) == [*expected, (1, 3)]


@pytest.mark.parametrize(
    ("attribute", "prefers_new_activation", "ap_drop", "expected_winner"),
    [
        ("is_nms_free", False, -0.1, 2),
        ("has_new_activation", True, -0.1, 2),
        ("has_new_activation", False, -0.1, 1),
        ("has_added_layer", False, -0.1, 1),
        ("has_added_layer", False, -0.3, 2),
    ],
)
def test_opt_in_changes_rank_first(attribute, prefers_new_activation, ap_drop, expected_winner):
    changed = replace(create_trial(2, 0.6, ap_drop), **{attribute: True})
    ap_model = fit_ap_model(create_trial(1, 0.4, -0.2), changed)
    objective = MaxDropObjective(prefers_new_activation=prefers_new_activation)
    assert rank_candidates(ap_model, objective)[0].number == expected_winner


@pytest.mark.parametrize(
    ("ap_drop", "standard_error", "expected"),
    [(11.47, 6.08, True), (0.3, 0.3, False), (1.0, 0.3, True)],
)
def test_rejection_requires_significant_holdout_drop(ap_drop, standard_error, expected):
    assert NO_DROP.is_rejected(ap_drop, standard_error) == expected
