"""The `Evaluator` of a run: real models, with stored results reused on resume."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rankcut.engine.jobs import SensitivityJob
from rankcut.engine.moves import create_move
from rankcut.engine.time_estimate import estimate_remaining_seconds
from rankcut.engine.trial_runner import REFERENCE_REQUEST, TrialRunner
from rankcut.runs.comparisons import list_comparisons
from rankcut.runs.records import Trial
from rankcut.search.evaluator import (
    Move,
    MoveKind,
    MovePlan,
    Observation,
    Reference,
    StepBudget,
    TrialKind,
    TrialRequest,
)
from rankcut.space.changes import Plan

logger = logging.getLogger(__name__)

SEARCH_TIME_FRACTION = 0.9  # of --time; the remainder is for held-out validation
STEP_TIME_MARGIN = 1.2  # for the scoring and sensitivity estimation that accompany the steps
TIMED_TRIAL_COUNT = 3  # the step time is averaged over this many recent trials
MIN_SAVING = 1e-9
COSTLY_MOVE_KINDS = (MoveKind.REQUIRED, MoveKind.NEW_LAYER, MoveKind.INPUT)  # may save nothing
SENSITIVITY_EXPLANATION = (
    "Sensitivity estimation predicts how much each possible change would alter the detections."
)


@dataclass
class RunEvaluator:
    runner: TrialRunner
    step_budget: StepBudget
    time_limit: float  # seconds
    start_time: float  # the run's elapsed seconds when the current objective started

    def __post_init__(self) -> None:
        self.baseline_ap = self.runner.baseline.ap
        self.ranks = {
            stage.layer: stage.rank for stage in self.runner.setup.ranks if stage.rank is not None
        }
        self.out_of_time = False
        self.listener = self.runner.listener
        self._run_directory = self.runner.run_directory
        self._cost_model = self.runner.cost_model
        self._moves_by_parent: dict[int, list[Move]] = {}
        self._has_explained_sensitivity = False

    @property
    def observations(self) -> list[Observation]:
        return self.runner.observations

    @property
    def deadline(self) -> float:
        """The wall-clock time at which distillation must stop."""
        return time.time() + self._get_remaining_seconds()

    def list_moves(self, parent: Observation) -> list[Move]:
        if parent.number not in self._moves_by_parent:
            self._moves_by_parent[parent.number] = self._create_moves(parent)
        return self._moves_by_parent[parent.number]

    def estimate_costs(self, parent: Observation, plans: Sequence[MovePlan]) -> list[float]:
        return self._estimate_plan_costs(parent, [_get_changes(plan) for plan in plans])

    def estimate_sensitivity(self, parent: Observation, moves: Sequence[Move]) -> list[float]:
        if not moves:
            return []
        trial, changes = self._get_trial(parent), _get_changes(moves)
        sensitivities = self._run_directory.measurements.get_or_estimate_sensitivities(
            trial, changes, lambda: self._run_sensitivity_job(trial, changes)
        )
        return [sensitivities[move.name] for move in moves]

    def run_trials(self, requests: Sequence[TrialRequest]) -> list[Observation | None]:
        trials = self.runner.run_trials(requests, self.deadline)
        self.out_of_time |= any(trial.cut_short for trial in trials)
        for comparison in list_comparisons(trials):
            logger.info(comparison.description)
        observations = {observation.number: observation for observation in self.observations}
        return [observations.get(trial.number) for trial in trials]

    def train_reference(self) -> Reference:
        [trial] = self.runner.run_trials([REFERENCE_REQUEST])
        return Reference(trial.number, trial.ap, ap_drop=-trial.gain.value)

    def get_affordable_steps(self) -> float:
        if self.time_limit == math.inf:
            return math.inf
        # The time is stored, so that a resumed run makes the same decisions.
        seconds = self._run_directory.measurements.get_or_measure_remaining_seconds(
            self.time_limit,
            self.start_time,
            self.runner.visible_trials,
            self._get_remaining_seconds,
        )
        if seconds <= 0:
            self.out_of_time = True
            return 0
        step_seconds = self._estimate_step_seconds()
        steps = seconds / step_seconds if step_seconds else math.inf
        self.out_of_time |= steps < self._unused_final_steps
        return steps

    def expect_work(self, rung_count: int, final_steps: int) -> None:
        trials = [
            (trial, steps)
            for trial, steps in self._list_trained_trials()
            if trial.number > self.runner.last_previous_trial
        ]
        if trials:
            elapsed_seconds = self._run_directory.elapsed_seconds - self.start_time
            seconds = estimate_remaining_seconds(trials, elapsed_seconds, rung_count, final_steps)
            self.listener.expect(max(min(seconds, self._get_remaining_seconds()), 0))

    @property
    def _unused_final_steps(self) -> int:
        used_steps = sum(
            steps
            for trial, steps in self._list_trained_trials()
            if trial.number > self.runner.last_previous_trial and trial.kind == TrialKind.LONGER
        )
        return self.step_budget.final_steps - used_steps

    def _get_trial(self, observation: Observation) -> Trial:
        return self.runner.visible_trials[observation.number]

    def _create_moves(self, parent: Observation) -> list[Move]:
        arch, space = self._get_trial(parent).arch, self._cost_model.space
        changes = space.list_changes(arch)
        costs = self._estimate_plan_costs(parent, [(change,) for change in changes])
        baseline, requires_activation = self._cost_model.baseline, bool(space.activation)
        moves = [
            create_move(change, parent.cost - cost, arch, baseline, requires_activation)
            for change, cost in zip(changes, costs, strict=True)
        ]
        return [
            move for move in moves if move.saving > MIN_SAVING or move.kind in COSTLY_MOVE_KINDS
        ]

    def _estimate_plan_costs(self, parent: Observation, plans: Sequence[Plan]) -> list[float]:
        trial, normalizer = self._get_trial(parent), self.runner.normalizer
        parent_arch, parent_costs = trial.arch, self.runner.get_relative_costs(trial)
        costs = []
        for plan in plans:
            arch = self._cost_model.space.apply_plan(parent_arch, plan)
            relative_costs = {
                metric: self._cost_model.estimate_relative(metric, arch, parent_arch, parent_costs)
                for metric in normalizer.metrics
            }
            costs.append(normalizer.combine_costs(relative_costs))
        return costs

    def _run_sensitivity_job(self, parent: Trial, changes: Plan) -> dict[str, float]:
        if not self._has_explained_sensitivity:
            self._has_explained_sensitivity = True
            logger.info(SENSITIVITY_EXPLANATION)
        self.listener.begin(f"Estimating the sensitivity of {len(changes)} options")
        serialized_network = self._run_directory.read_serialized_network(parent)
        job = SensitivityJob(serialized_network, changes, self._cost_model.baseline)
        [sensitivities] = self.runner.executor.map([job])
        return {str(change): value for change, value in sensitivities.items()}

    def _get_remaining_seconds(self) -> float:
        elapsed_seconds = self._run_directory.elapsed_seconds - self.start_time
        return SEARCH_TIME_FRACTION * self.time_limit - elapsed_seconds

    def _list_trained_trials(self) -> list[tuple[Trial, int]]:
        """Return each trial that was distilled, with its own step count."""
        observations = self.observations
        return [(self._get_trial(each), each.own_steps) for each in observations if each.own_steps]

    def _estimate_step_seconds(self) -> float | None:
        """Return the seconds per step of the latest trials, with their scoring."""
        recent = self._list_trained_trials()[-TIMED_TRIAL_COUNT:]
        if not recent:
            return None
        seconds = sum(trial.seconds for trial, _ in recent)
        return STEP_TIME_MARGIN * seconds / sum(steps for _, steps in recent)


def _get_changes(moves: Sequence[Move]) -> Plan:
    return tuple(move.change for move in moves)
