"""The ladder's contracts, against an evaluator with a known ground truth and noisy scores."""

import itertools
import statistics

import pytest

from rankcut.search.ap_model import APModel
from rankcut.search.evaluator import MoveKind, StepBudget, TrialKind
from rankcut.search.ladder import get_rung_index, run_greedy_strategy
from rankcut.search.objective import BudgetObjective, MaxDropObjective, select_curve
from rankcut.search.strategy import SearchContext
from tests.support.fake_evaluator import (
    BASELINE_AP,
    NO_DROP,
    STEP_BUDGET,
    FakeEvaluator,
    create_move,
    run_greedy_search,
)


def list_change_names(request):
    return [change.name for change in request.changes]


@pytest.mark.parametrize(("max_drop", "max_mean_cost"), [(0, 0.65), (1, 0.45)])
def test_mean_true_drop_is_within_max_drop_across_noise_seeds(max_drop, max_mean_cost):
    winners, true_drops = [], []
    for seed in range(8):
        evaluator = FakeEvaluator(seed)
        winner = run_greedy_search(evaluator, MaxDropObjective(max_drop))
        winners.append(winner)
        true_drops.append(evaluator.true_ap_drops[winner.number])
    assert max_drop - 0.5 < statistics.mean(true_drops) <= max_drop
    assert max(true_drops) < max_drop + 0.4
    assert statistics.mean(winner.cost for winner in winners) < max_mean_cost
    assert all(winner.is_finished and winner.number for winner in winners)


def test_previous_trials_count_toward_max_trials():
    evaluator = FakeEvaluator()
    run_greedy_strategy(SearchContext(evaluator, NO_DROP, STEP_BUDGET, previous_trial_count=14))
    assert sum(bool(request.changes) for request in evaluator.requests) == 2


def test_outlier_score_does_not_win():
    unbiased = FakeEvaluator()
    run_greedy_search(unbiased)
    cheapest = min(unbiased.observations, key=lambda trial: trial.cost)
    assert unbiased.true_ap_drops[cheapest.number] > 2

    evaluator = FakeEvaluator(ap_bonus={cheapest.number: cheapest.ap_drop})
    assert run_greedy_search(evaluator).number != cheapest.number
    assert evaluator.observations[cheapest.number].ap_drop == pytest.approx(0)


def test_budget_is_met_without_time_for_distillation():
    assert run_greedy_search(FakeEvaluator(max_steps=0), BudgetObjective(0.3)).cost <= 0.3


def test_budget_that_baseline_meets_runs_no_trials():
    evaluator = FakeEvaluator()
    run_greedy_strategy(SearchContext(evaluator, BudgetObjective(1), STEP_BUDGET))
    assert evaluator.requests == []


@pytest.mark.parametrize(("max_drop", "max_cost"), [(0, 0.9), (0.75, 0.8)])
def test_short_time_limit_is_respected_within_max_drop(max_drop, max_cost):
    costs, true_drops = [], []
    for seed in range(6):
        evaluator = FakeEvaluator(seed, max_steps=200)
        winner = run_greedy_search(evaluator, MaxDropObjective(max_drop))
        true_drops.append(evaluator.true_ap_drops[winner.number])
        costs.append(winner.cost)
        assert evaluator.get_affordable_steps() >= 0
    assert statistics.median(costs) < max_cost
    # With so few trials, the fit still leans on a prior that expects more gain than the fake has.
    assert statistics.mean(true_drops) < max_drop + 0.1


@pytest.mark.parametrize("objective", [MaxDropObjective(1), BudgetObjective(0.4)])
@pytest.mark.parametrize(("ap_drop", "expected_variant"), [(0.0, "smaller"), (5.0, "")])
def test_input_size_is_selected_by_ap_drop_not_divergence(ap_drop, expected_variant, objective):
    evaluator = FakeEvaluator(size_ap_drop=ap_drop, noise=0.2)
    assert run_greedy_search(evaluator, objective).variant == expected_variant


@pytest.mark.parametrize("seed", range(4))
def test_rung_below_the_winner_is_tried_although_a_rival_skipped_it(seed):
    evaluator = FakeEvaluator(seed, size_ap_drop=5)
    winner = run_greedy_search(evaluator)
    indices = {get_rung_index(trial.cost) for trial in evaluator.observations}
    assert get_rung_index(winner.cost) + 1 in indices


def test_baseline_wins_when_no_trial_is_feasible():
    evaluator = FakeEvaluator(size_ap_drop=9)
    evaluator.compute_sensitivity = lambda model: 0.5 * len(model)
    assert run_greedy_search(evaluator).number == 0


def test_new_objective_continues_from_fine_tuned_winner():
    evaluator = FakeEvaluator()
    first = run_greedy_search(evaluator)
    trial_count = len(evaluator.observations)
    second = run_greedy_search(evaluator, MaxDropObjective(2))
    assert second.cost < 0.85 * first.cost
    assert second.number >= trial_count
    assert second.steps > first.steps


def list_rivals(evaluator):
    """Return each rival's request, with that of the trial with pruning alone before it."""
    pairs = itertools.pairwise(evaluator.requests)
    return [(pruned, rival) for pruned, rival in pairs if rival.kind == TrialKind.RIVAL]


@pytest.mark.parametrize("max_trials", [1, 4, 16])
def test_search_uses_exactly_the_final_steps_and_at_most_max_trials(max_trials):
    evaluator = FakeEvaluator()
    run_greedy_search(evaluator, NO_DROP, StepBudget(max_trials, 30, 700))
    assert sum(request.steps for request in evaluator.requests if not request.changes) == 700
    assert sum(bool(request.changes) for request in evaluator.requests) <= max_trials


@pytest.mark.parametrize("seed", range(4))
def test_five_rungs_are_finished_and_the_curve_has_only_those(seed):
    evaluator = FakeEvaluator(seed)
    run_greedy_search(evaluator)
    curve = select_curve(APModel(evaluator.observations, BASELINE_AP))
    finished = [trial for trial in evaluator.observations if trial.own_steps >= 70]
    points = {trial for _, trial in curve if trial.number}
    assert len({round(trial.cost, 2) for trial in finished}) >= 5
    assert len(points) >= 3
    assert points <= set(finished)


@pytest.mark.parametrize(("max_trials", "expected_steps"), [(1, 700), (3, 700), (16, 630)])
def test_budget_is_met_closely_and_winner_gets_most_final_steps(max_trials, expected_steps):
    step_budget = StepBudget(max_trials, 30, 700)
    winner = run_greedy_search(FakeEvaluator(), BudgetObjective(0.4), step_budget)
    assert 0.36 < winner.cost <= 0.4
    assert winner.own_steps == expected_steps


def test_new_budget_continues_from_nearest_costlier_point():
    evaluator = FakeEvaluator()
    run_greedy_search(evaluator)
    finished = [trial for trial in evaluator.observations if trial.is_finished]
    nearest_cost = min(trial.cost for trial in finished if trial.cost > 0.33)
    request_count = len(evaluator.requests)
    run_greedy_search(evaluator, BudgetObjective(0.33))
    parent = evaluator.observations[evaluator.requests[request_count].parent]
    assert parent.is_finished
    assert parent.cost == nearest_cost


@pytest.mark.parametrize(("sensitivity", "is_used"), [(0.0001, True), (0.5, False)])
def test_block_goes_on_only_if_it_beats_pruning(sensitivity, is_used):
    evaluator = FakeEvaluator(block_sensitivity=sensitivity)
    winner = run_greedy_search(evaluator, MaxDropObjective(1))
    assert any("block" in group for group in evaluator.models[winner.number]) == is_used


def test_block_and_pruning_get_equal_cost_and_training_from_the_lowest_rank_up():
    evaluator = FakeEvaluator(block_sensitivity=0.0001)
    run_greedy_search(evaluator, MaxDropObjective(1))
    pairs = list_rivals(evaluator)
    assert [rival.changes[0].site for _, rival in pairs][:2] == [12, 10]
    for pruned, rival in pairs:
        assert (pruned.parent, pruned.steps) == (rival.parent, rival.steps)
        pruned_cost, rival_cost = (
            evaluator.observations[evaluator.requests.index(request) + 1].cost
            for request in (pruned, rival)
        )
        assert rival_cost == pytest.approx(pruned_cost, rel=0.06)


def test_blocks_get_no_trials_after_two_losses():
    evaluator = FakeEvaluator(block_sensitivity=0.5)
    run_greedy_search(evaluator, BudgetObjective(0.05), StepBudget(30, 30, 700))
    assert len(list_rivals(evaluator)) == 2


def test_blocks_are_applied_one_at_a_time_if_nothing_can_be_pruned():
    class BlockEvaluator(FakeEvaluator):
        def list_moves(self, parent):
            return [move for move in super().list_moves(parent) if move.kind == MoveKind.BLOCK]

    evaluator = BlockEvaluator(block_sensitivity=0.001)
    run_greedy_search(evaluator, MaxDropObjective(1))
    plans = [list_change_names(request) for request in evaluator.requests if request.changes]
    assert plans[:2] == [["12=block:0.4"], ["10=block:0.4"]]
    assert run_greedy_search(BlockEvaluator(), BudgetObjective(0.75)).cost <= 0.75


@pytest.mark.parametrize(("sensitivity", "is_used"), [(0.01, True), (5, False)])
def test_activation_that_saves_more_than_a_rung_meets_pruning_of_its_cost(sensitivity, is_used):
    class ActivationEvaluator(FakeEvaluator):
        def compute_cost(self, model):
            return super().compute_cost(model) * model.get("activation", 1)

        def compute_sensitivity(self, model):
            return super().compute_sensitivity(model) + sensitivity * ("activation" in model)

        def list_moves(self, parent):
            moves = super().list_moves(parent)
            if "activation" in self.models[parent.number]:
                return moves
            saving = 0.4 * parent.cost
            kind = MoveKind.ACTIVATION
            return [*moves, create_move("relu", kind, -3, "activation", saving, 0.6, "backbone")]

    evaluator = ActivationEvaluator(noise=0.1)
    winner = run_greedy_search(evaluator)
    number = [list_change_names(request) for request in evaluator.requests].index(["relu"]) + 1
    pruned, rival = evaluator.observations[number - 1 : number + 1]
    assert pruned.cost == pytest.approx(rival.cost, rel=0.05)
    assert ("activation" in evaluator.models[winner.number]) == is_used


def test_block_in_a_layer_that_pruning_removes_is_not_a_rival():
    class RemovingEvaluator(FakeEvaluator):
        def compute_cost(self, model):
            is_removed = "12 hidden" in model
            return super().compute_cost(model | {"12 block": 0.4} if is_removed else model)

    evaluator = RemovingEvaluator()
    run_greedy_search(evaluator, BudgetObjective(0.7))
    [(_, rival)] = list_rivals(evaluator)
    assert rival.changes[0].site == 10
