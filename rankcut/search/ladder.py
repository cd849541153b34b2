"""The default strategy: descend a geometric ladder of costs, in one chain of distillations.

Each rung is pruned from the one above it, and is fine-tuned unless it already meets the objective.
Measured AP decides where the remaining steps go: to a new rung, or to one that misses narrowly.
"""

import logging
import math

from rankcut.search.ap_model import APModel
from rankcut.search.contest import MIN_RELATIVE_SAVING, Contest
from rankcut.search.evaluator import MoveKind, Observation, TrialKind, TrialRequest
from rankcut.search.objective import rank_candidates
from rankcut.search.strategy import SearchContext, StrategyResult

logger = logging.getLogger(__name__)

RUNG_RATIO = 0.78  # of the costs of adjacent rungs
BUDGET_RUNG_RATIO = RUNG_RATIO**2  # with a budget, only the last rung is a candidate
RUNG_STEP_FRACTION = 0.1  # of the final steps, for the first fine-tuning of a rung
CURVE_POINT_COUNT = 5
MAX_CURVE_EXCESS_DROP = 4.0  # the curve ends at a rung that exceeds `max_drop` by so many AP points
# A rung is a near miss if it exceeds `max_drop` by at most this fraction of the baseline's AP,
# times the fraction of the final steps that is left for it.
NEAR_MISS_FRACTION = 0.025


class Ladder:
    def __init__(self, context: SearchContext, contest: Contest) -> None:
        self.evaluator = context.evaluator
        self.objective = context.objective
        self.step_budget = context.step_budget
        self.contest = contest
        self.used_steps = 0  # of the final steps
        # The latest trial of each rung, costliest first. The first is the root, which is unpruned.
        self.rungs = self._load_rungs()
        self._tried_indices: set[int] = set()  # of skipped rungs; a trial can miss its target cost

    @property
    def ap_model(self) -> APModel:
        return APModel(self.evaluator.observations, self.evaluator.baseline_ap)

    def run(self) -> None:
        budget = self.objective.budget
        if budget and budget >= 1 and not self.objective.prefers_new_activation:
            logger.info("The baseline is within the budget as it is.")
            return
        self._apply_required_moves()
        if budget:
            self._reach_budget(budget)
        else:
            self._reach_max_drop()
        self._add_layer()

    def _reach_budget(self, budget: float) -> None:
        """Prune to `budget`, fine-tune there, and add one rung in case the export exceeds it."""
        self.rungs = self.rungs[:1] + [
            rung for rung in self.rungs[1:] if rung.cost >= (1 - MIN_RELATIVE_SAVING) * budget
        ]
        while (cost := self.rungs[-1].cost) > budget:
            rung_count = math.ceil(math.log(budget / cost, BUDGET_RUNG_RATIO))
            if not self.contest.can_run_trials(rung_count):
                rung_count = 1
            self.evaluator.expect_work(rung_count + 1, self._count_remaining_steps())
            target_cost = budget / (budget / cost) ** (1 - 1 / rung_count)
            child = self.contest.reach_cost(self.rungs[-1], target_cost, rung_count - 1)
            if not child:
                return
            self.rungs.append(child)
        has_next_rung = self.contest.can_run_trials(1)
        self.evaluator.expect_work(int(has_next_rung), self._count_remaining_steps())
        reserved_steps = self._count_rung_steps() if has_next_rung else 0
        self._fine_tune(self.rungs[-1], self._count_remaining_steps() - reserved_steps)
        if self._descend(self.rungs[-1], later_rung_count=math.inf):
            self._fine_tune(self.rungs[-1], self._count_remaining_steps())

    def _reach_max_drop(self) -> None:
        while self._extend_ladder() or self._insert_skipped_rung() or self._improve_rung():
            pass
        best = self._find_best_trial()
        if best == self.rungs[0] and len(self.rungs) > 1:
            best = self.rungs[1]  # the most likely to become feasible
        if best in self.rungs and not best.is_finished:
            self._fine_tune(best, self._count_rung_steps())
        while (
            self._count_missing_points()
            and self._count_remaining_steps()
            and self._descend(self.rungs[-1], later_rung_count=math.inf)
        ):
            self._fine_tune(self.rungs[-1], self._count_rung_steps())

    def _extend_ladder(self) -> bool:
        """Add a rung if the cheapest one is feasible or a near miss, and return whether it did."""
        cheapest = self.rungs[-1]
        has_steps = self._count_spare_steps() >= self._count_rung_steps()
        if not (self._is_feasible(cheapest) or (has_steps and self._is_near_miss(cheapest))):
            return False
        return self._add_rung(cheapest, later_rung_count=max(self._count_missing_points() - 1, 1))

    def _insert_skipped_rung(self) -> bool:
        """Add the rung below the cheapest feasible one if it is missing, and return whether it did.

        A contest skips rungs if one of its rivals saves more than a rung does.
        """
        parent = next(filter(self._is_feasible, reversed(self.rungs)), self.rungs[0])
        indices = [get_rung_index(rung.cost) for rung in self.rungs]
        next_index = get_rung_index(parent.cost) + 1
        if next_index in indices or next_index > indices[-1] or next_index in self._tried_indices:
            return False
        self._tried_indices.add(next_index)
        return self._count_spare_steps() > 0 and self._add_rung(parent, later_rung_count=math.inf)

    def _add_rung(self, parent: Observation, later_rung_count: float) -> bool:
        """Descend from `parent`, and fine-tune the new rung unless it is feasible."""
        child = self._descend(parent, later_rung_count)
        if child and not self._is_feasible(child):
            self._fine_tune(child, self._count_rung_steps())
        return bool(child)

    def _improve_rung(self) -> bool:
        """Fine-tune a rung that would be a better result, and return whether there were steps."""
        best = self._find_best_trial()
        misses = [rung for rung in self.rungs[1:] if not best or rung.cost < best.cost]
        near_misses = [rung for rung in misses if self._is_near_miss(rung)]
        spare_steps = self._count_spare_steps()
        if near_misses:
            rung = near_misses[-1]
        elif misses:
            rung = misses[0]
        else:  # the cheapest rung is feasible, and cannot be pruned further
            return self._fine_tune(self.rungs[-1], spare_steps)
        is_last = spare_steps < 2 * self._count_rung_steps()
        return self._fine_tune(rung, spare_steps if is_last else spare_steps // 2)

    def _descend(self, parent: Observation, later_rung_count: float) -> Observation | None:
        """Add and return the rung below `parent`, if that is possible.

        Rivals are tried only if trials remain for `later_rung_count` more rungs.
        """
        target_cost = RUNG_RATIO ** (get_rung_index(parent.cost) + 1)
        self._report_work(next_rung_count=1)
        child = self.contest.approach_cost(parent, target_cost, later_rung_count)
        if child:
            self.rungs.insert(self.rungs.index(parent) + 1, child)
        return child

    def _fine_tune(self, rung: Observation, steps: int) -> bool:
        """Replace `rung` with its fine-tuned child, and return whether any steps were used."""
        steps = min(steps, self._count_remaining_steps())
        if steps < 1 or not rung.number:
            return False
        self._report_work(next_rung_count=0)
        self.used_steps += steps
        request = TrialRequest(TrialKind.LONGER, rung.number, steps=steps)
        [child] = self.evaluator.run_trials([request])
        if child:
            self.rungs[self.rungs.index(rung)] = child
        return True

    def _apply_required_moves(self) -> None:
        """Try the head and the activation that the user opted into, unless the run has trials."""
        if len(self.evaluator.observations) > 1:
            return
        # Such a change starts far from the teacher, so it needs a long distillation.
        steps = self.step_budget.trial_steps + self.step_budget.final_steps
        for move in self.contest.filter_moves(self.rungs[0], MoveKind.REQUIRED):
            request = TrialRequest.from_moves(TrialKind.ADD, self.rungs[0], [move], steps)
            self.contest.run_trials([request])
            self.rungs = self._load_rungs()[:1]

    def _add_layer(self) -> None:
        if not (best := self._find_best_trial()):
            return
        for move in self.contest.filter_moves(best, MoveKind.NEW_LAYER):
            is_within_budget = best.cost - move.saving <= (self.objective.budget or math.inf)
            if is_within_budget and self.evaluator.get_affordable_steps() > 0:
                steps = self.step_budget.trial_steps
                request = TrialRequest.from_moves(TrialKind.ADD, best, [move], steps)
                self.contest.run_trials([request])

    def _load_rungs(self) -> list[Observation]:
        """Return the best trial so far at each rung, among those with the opt-in changes."""
        ap_model = self.ap_model

        def get_opt_ins(trial: Observation) -> tuple[bool, bool]:
            has_activation = self.objective.prefers_new_activation and trial.has_new_activation
            return has_activation, trial.is_nms_free

        accepted = [
            trial
            for trial in ap_model.observations
            if not trial.number or self.objective.budget or self._is_feasible(trial)
        ]
        opt_ins = max(map(get_opt_ins, accepted))
        root, *trials = [
            trial
            for trial in ap_model.observations
            if get_opt_ins(trial) == opt_ins and not trial.has_added_layer
        ]
        trials.sort(key=lambda trial: (trial.is_finished, -ap_model.estimate_ap_drop(trial)))
        best_by_index = {
            get_rung_index(trial.cost): trial for trial in trials if trial.cost < root.cost
        }
        return [root, *(best_by_index[index] for index in sorted(best_by_index))]

    def _find_best_trial(self) -> Observation | None:
        return next(iter(rank_candidates(self.ap_model, self.objective)), None)

    def _is_feasible(self, trial: Observation) -> bool:
        return self.objective.is_feasible(self.ap_model, trial)

    def _is_near_miss(self, trial: Observation) -> bool:
        spare_fraction = self._count_spare_steps() / max(self.step_budget.final_steps, 1)
        tolerance = NEAR_MISS_FRACTION * self.evaluator.baseline_ap * spare_fraction
        return trial == self.rungs[0] or self._compute_excess_drop(trial) <= tolerance

    def _compute_excess_drop(self, trial: Observation) -> float:
        return self.ap_model.estimate_ap_drop(trial) - (self.objective.max_drop or 0)

    def _count_missing_points(self) -> int:
        """Return the number of rungs that the trade-off curve still needs."""
        if self._compute_excess_drop(self.rungs[-1]) > MAX_CURVE_EXCESS_DROP:
            return 0
        finished_count = sum(rung.is_finished for rung in self.rungs[1:])
        return max(min(CURVE_POINT_COUNT - finished_count, self.contest.remaining_trials), 0)

    def _count_remaining_steps(self) -> int:
        unused_steps = self.step_budget.final_steps - self.used_steps
        return math.floor(max(min(unused_steps, self.evaluator.get_affordable_steps()), 0))

    def _count_rung_steps(self) -> int:
        """Return the steps of a rung's first fine-tuning, which a time limit reduces."""
        return math.ceil(RUNG_STEP_FRACTION * (self.used_steps + self._count_remaining_steps()))

    def _count_spare_steps(self) -> int:
        """Return the remaining steps, less those that the missing points of the curve need."""
        reserved_steps = self._count_missing_points() * self._count_rung_steps()
        return self._count_remaining_steps() - reserved_steps

    def _report_work(self, next_rung_count: int) -> None:
        if not self.objective.budget:
            unfinished_count = sum(not rung.is_finished for rung in self.rungs)
            rung_count = max(self._count_missing_points() - unfinished_count, next_rung_count)
            self.evaluator.expect_work(rung_count, self._count_remaining_steps())


def get_rung_index(cost: float) -> int:
    """Return the index of the rung that is nearest to `cost`. The baseline's is 0."""
    return round(math.log(cost, RUNG_RATIO))


def run_greedy_strategy(context: SearchContext) -> StrategyResult:
    Ladder(context, Contest(context)).run()
    return StrategyResult()
