"""Run each requested trial once, and afterwards load it from the run directory by its key."""

import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rankcut.config.budget import CostMetric, CostNormalizer
from rankcut.cost.cost_model import CostModel
from rankcut.engine.executors import Executor
from rankcut.engine.jobs import TrialJob, TrialResult
from rankcut.files import compute_digest
from rankcut.measure.ap import APResult
from rankcut.measure.complexity import compute_complexity
from rankcut.measure.interval import Interval, compute_ap_difference
from rankcut.model.checkpoint import serialize_network
from rankcut.runs.directory import RunDirectory
from rankcut.runs.records import Trial, compute_relative_costs, to_observations
from rankcut.search.ap_model import APModel
from rankcut.search.evaluator import POLICY_VERSION, Observation, TrialKind, TrialRequest
from rankcut.search.listener import Listener
from rankcut.search.objective import Objective
from rankcut.space.arch import Arch
from rankcut.space.changes import Change
from rankcut.space.yaml_config import serialize_arch
from rankcut.train.baseline import BaselineTrainer
from rankcut.train.distill import compute_rate_fraction

logger = logging.getLogger(__name__)

REFERENCE_REQUEST = TrialRequest(TrialKind.REFERENCE, parent=0)
MAX_LISTED_CHANGES = 4
DISTILLATION_EXPLANATION = (
    "Each trial is distilled: trained briefly to imitate the teacher, which recovers the "
    "AP that pruning cost."
)


def compute_trial_key(request: TrialRequest, parent_key: str) -> str:
    """Return the digest that identifies a trial. It is stored in the run directory."""
    change_names = [str(change) for change in request.changes]
    parts: list[object] = [request.kind, parent_key, change_names, request.steps]
    if not request.kind.is_trained_from_scratch:
        parts += [request.frozen_layer_count, POLICY_VERSION]
    return compute_digest(parts)


def describe_request(request: TrialRequest) -> str:
    if request.kind == TrialKind.CONTROL:
        return "the baseline with the same distillation"
    if request.kind == TrialKind.REFERENCE:
        return "the baseline's architecture, trained from scratch as the reference"
    if not request.changes:
        return f"fine-tuning of trial {request.parent}"
    if len(request.changes) > MAX_LISTED_CHANGES:
        return f"{len(request.changes)} changes"
    return " ".join(map(str, request.changes))


def _select_rate_fraction(request: TrialRequest, parent: Trial) -> float | None:
    """Return `TrialJob.rate_fraction`. A fine-tuning starts at its parent's divergence."""
    if request.kind != TrialKind.LONGER:
        return None if request.kind.is_short else 1.0
    return None if parent.divergence is None else compute_rate_fraction(parent.divergence)


@dataclass
class TrialRunner:
    run_directory: RunDirectory
    objective: Objective
    normalizer: CostNormalizer
    cost_model: CostModel
    executor: Executor
    trainer: BaselineTrainer
    listener: Listener
    last_previous_trial: int  # the number of the last trial from before the current objective

    def __post_init__(self) -> None:
        trials = self.run_directory.get_trials()
        self.baseline = trials[0]
        self.setup = self.run_directory.get_setup()
        # Trials requested so far. On resume the journal also holds later trials, which stay hidden
        # so that replay is deterministic.
        self.visible_trials = {
            trial.number: trial for trial in trials if trial.number <= self.last_previous_trial
        }
        self.worker = self.executor.local_worker
        self._has_explained_distillation = False

    @property
    def observations(self) -> list[Observation]:
        return to_observations(self.visible_trials.values(), self.setup, self.normalizer)

    @property
    def ap_model(self) -> APModel:
        return APModel(self.observations, self.baseline.ap)

    def get_relative_costs(self, trial: Trial) -> dict[CostMetric, float]:
        return compute_relative_costs(trial, self.baseline, self.normalizer.measure)

    def get_trial_cost(self, trial: Trial) -> float:
        return self.normalizer.combine_costs(self.get_relative_costs(trial))

    def run_trials(
        self, requests: Sequence[TrialRequest], deadline: float = math.inf
    ) -> list[Trial]:
        """Return the trial for each of `requests`, and run those that are not stored yet."""
        pending = []
        for request in requests:
            trial = self.run_directory.find_trial(self._compute_key(request))
            if trial and self.run_directory.is_checkpoint_intact(trial):
                self._publish_trial(trial)
            else:
                pending.append(request)
        if pending:
            self._announce_requests(pending)
        for request, result in zip(pending, self._execute_requests(pending, deadline), strict=True):
            self._publish_trial(self._record_trial(request, result, self._compute_key(request)))
        keys = map(self._compute_key, requests)
        return [self.visible_trials[self.run_directory.assign_trial_number(key)] for key in keys]

    def repair_checkpoints(self) -> None:
        """Rebuild each missing or corrupt checkpoint from its parent."""
        trials = {trial.number: trial for trial in self.run_directory.get_trials()}
        for trial in trials.values():
            if trial.parent not in trials or self.run_directory.is_checkpoint_intact(trial):
                continue
            self.listener.begin(f"Rebuilding trial {trial.number}")
            parent = trials[trial.parent]
            changes = tuple(map(Change.parse, trial.changes))
            request = TrialRequest(trial.kind, parent.number, changes, trial.steps - parent.steps)
            [result] = self._execute_requests([request])
            rebuilt = self._record_trial(request, result, trial.key)
            if trial.number in self.visible_trials:
                self.visible_trials[trial.number] = rebuilt

    def update_acceptance(self, trial: Trial, ap_model: APModel) -> Trial:
        """Return `trial` with `kept` set to its feasibility, which later trials can change."""
        for observation in ap_model.observations:
            if trial.number and observation.number == trial.number:
                return replace(trial, kept=self.objective.is_feasible(ap_model, observation))
        return trial

    def _get_parent(self, request: TrialRequest) -> Trial:
        if parent := self.visible_trials.get(request.parent):
            return parent
        # A repair can need a parent that is not visible yet.
        trials = self.run_directory.get_trials()
        return next(trial for trial in trials if trial.number == request.parent)

    def _get_arch(self, request: TrialRequest) -> Arch:
        return self.cost_model.space.apply_plan(self._get_parent(request).arch, request.changes)

    def _compute_key(self, request: TrialRequest) -> str:
        return compute_trial_key(request, self._get_parent(request).key)

    def _get_training_directory(self, request: TrialRequest) -> Path:
        return self.run_directory.path / "training" / self._compute_key(request)

    def _announce_requests(self, requests: Sequence[TrialRequest]) -> None:
        is_pruning = requests[0].changes and not requests[0].kind.is_trained_from_scratch
        if is_pruning and not self._has_explained_distillation:
            self._has_explained_distillation = True
            logger.info(DISTILLATION_EXPLANATION)
        self.listener.begin("Trying " + "; ".join(map(describe_request, requests)))

    def _publish_trial(self, trial: Trial) -> None:
        if trial.number not in self.visible_trials:
            self.visible_trials[trial.number] = trial
            self.listener.trial(trial)

    def _execute_requests(
        self, requests: Sequence[TrialRequest], deadline: float = math.inf
    ) -> Iterator[TrialResult]:
        if any(request.kind.is_trained_from_scratch for request in requests):
            return map(self._train_from_scratch, requests)
        return self.executor.map([self._create_job(request, deadline) for request in requests])

    def _create_job(self, request: TrialRequest, deadline: float) -> TrialJob:
        parent = self._get_parent(request)
        if request.changes:  # the cost is cached, and a timer that fails now loses no training
            self.cost_model.measure_relative(self._get_arch(request))
        snapshot_path = self.run_directory.get_snapshot_path(self._compute_key(request))
        return TrialJob(
            parent=self.run_directory.read_serialized_network(parent),
            plan=request.changes,
            steps=range(parent.steps, parent.steps + request.steps),
            deadline=deadline,
            frozen_layer_count=request.frozen_layer_count,
            snapshot_path=snapshot_path if self.executor.is_local else None,
            rate_fraction=_select_rate_fraction(request, parent),
        )

    def _train_from_scratch(self, request: TrialRequest) -> TrialResult:
        start_time = time.monotonic()
        arch = self._get_arch(request)
        directory = self._get_training_directory(request)
        checkpoint = self.trainer.train_model(arch, directory, self.listener.progress)
        result = self.worker.run_job(TrialJob(serialize_network(checkpoint.network)))
        message = f"trained from scratch with epochs={checkpoint.train_args['epochs']}"
        reference = self.run_directory.find_trial(self._compute_key(REFERENCE_REQUEST))
        if result.score and request != REFERENCE_REQUEST and reference and reference.checkpoint:
            gain = compute_ap_difference([result.score], [self._evaluate_ap(reference)])
            message += f"; {gain} against the reference"
        return replace(result, message=message, seconds=time.monotonic() - start_time)

    def _evaluate_ap(self, trial: Trial) -> APResult:
        return self.worker.scorer.evaluate_ap(self.run_directory.read_serialized_network(trial))

    @cached_property
    def _baseline_score(self) -> APResult:
        return self._evaluate_ap(self.baseline)

    def _record_trial(self, request: TrialRequest, result: TrialResult, key: str) -> Trial:
        """Store the trial under `key`, and return it as a resumed run will read it."""
        trial = self._build_trial(request, result, key)
        trials = self.visible_trials | {trial.number: trial}
        observations = to_observations(trials.values(), self.setup, self.normalizer)
        trial = self.update_acceptance(trial, APModel(observations, self.baseline.ap))
        self.run_directory.add_trial(trial, result.serialized_network)
        self.run_directory.get_snapshot_path(self._compute_key(request)).unlink(missing_ok=True)
        if request.kind.is_trained_from_scratch:
            shutil.rmtree(self._get_training_directory(request))
        return self.run_directory.find_trial(key) or trial

    def _build_trial(self, request: TrialRequest, result: TrialResult, key: str) -> Trial:
        parent = self._get_parent(request)
        arch = self._get_arch(request)
        complexity = compute_complexity(arch)
        number = self.run_directory.assign_trial_number(key)
        cost = self.cost_model.measure_relative(arch) if request.changes else parent.cost
        if result.score:
            gain = compute_ap_difference([result.score], [self._baseline_score])
        else:
            gain = Interval(-self.baseline.ap, -self.baseline.ap, -self.baseline.ap)
        needs_file_size = "size" in self.normalizer.metrics
        file_bytes = self.cost_model.profiler.measure_file_bytes(arch) if needs_file_size else None
        serialized_network = result.serialized_network
        return Trial(
            number=number,
            key=key,
            kind=request.kind,
            parent=parent.number,
            changes=tuple(map(str, request.changes)),
            config=serialize_arch(arch),
            params=complexity.params,
            flops=complexity.flops,
            cost=cost,
            ap=result.score.ap if result.score else 0.0,
            gain=gain,
            steps=parent.steps + result.steps,
            kept=False,
            reason=result.message,
            seconds=round(result.seconds, 1),
            checkpoint=compute_digest(serialized_network) if serialized_network else None,
            cut_short=result.timed_out,
            divergence=result.divergence,
            file_bytes=file_bytes,
            training_seconds=round(result.training_seconds, 2),
            losses=result.losses,
        )
