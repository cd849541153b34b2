"""The jobs that a worker runs. A job is picklable and holds every input of its result."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from rankcut.engine.worker import Worker
from rankcut.measure.ap import APResult
from rankcut.measure.rank import StageRank
from rankcut.model.checkpoint import serialize_network
from rankcut.prune.data_rank import add_data_ranks
from rankcut.prune.sensitivity import SensitivityEstimator
from rankcut.space.arch import Arch
from rankcut.space.changes import Change, Plan
from rankcut.train.distill import compute_rate_fraction, count_unchanged_layers
from rankcut.train.loop import DivergedError, TrainingOptions
from rankcut.train.loss_curve import LossCallback


@dataclass(frozen=True)
class SensitivityJob:
    """Estimate the sensitivity of the serialized network `parent` to each of `changes`."""

    parent: bytes
    changes: Plan
    baseline: Arch

    def run(self, worker: Worker) -> dict[Change, float]:
        builder = worker.cache.get_candidate_builder(self.parent)
        return SensitivityEstimator(builder, self.baseline).estimate_sensitivity(self.changes)


@dataclass(frozen=True)
class DataRankJob:
    """Add the baseline's data ranks to `ranks`. The first pruning step reuses the statistics."""

    ranks: tuple[StageRank, ...]

    def run(self, worker: Worker) -> tuple[StageRank, ...]:
        builder = worker.cache.get_candidate_builder(worker.config.baseline)
        return add_data_ranks(self.ranks, builder.pruner)


@dataclass(frozen=True)
class TrialResult:
    message: str
    seconds: float
    serialized_network: bytes | None = None  # None if the trial failed
    score: APResult | None = None
    divergence: float | None = None
    steps: int = 0  # completed distillation steps
    timed_out: bool = False
    training_seconds: float = 0.0
    losses: tuple[float, ...] = ()  # the training curve


@dataclass(frozen=True)
class TrialJob:
    """Apply `plan` to the serialized network `parent`, then distill and score the result."""

    parent: bytes
    plan: Plan = ()
    steps: range = range(0)  # indices into the run's sequence of batches
    deadline: float = math.inf  # wall-clock time, as a job can be queued or run on another machine
    frozen_layer_count: int | None = None  # None freezes the leading layers that are unchanged
    snapshot_path: Path | None = None  # where an interrupted distillation resumes from
    rate_fraction: float | None = 1.0  # of the learning rate; None derives it from the divergence

    def run(self, worker: Worker) -> TrialResult:
        start_time = time.monotonic()
        try:
            serialized_network = self._build_candidate(worker)
        except DivergedError as error:
            return TrialResult(f"failed, as {error}", time.monotonic() - start_time)

        step_count, message = 0, "not distilled"
        losses: list[float] = []
        training_seconds = 0.0
        timed_out = bool(self.steps) and time.time() >= self.deadline
        if self.steps and not timed_out:
            rate_fraction = self.rate_fraction or compute_rate_fraction(
                worker.scorer.measure_divergence(serialized_network)
            )
            training_start_time = time.monotonic()
            try:
                serialized_network, step_count = self._distill_network(
                    worker, serialized_network, rate_fraction, losses.append
                )
                message = f"distilled for {step_count} steps"
                timed_out = step_count < len(self.steps)
            except DivergedError as error:
                message = f"not distilled, as {error}"
                losses.clear()
            training_seconds = time.monotonic() - training_start_time

        divergence = worker.scorer.measure_divergence(serialized_network)
        if not math.isfinite(divergence):
            return TrialResult(
                "failed, as its outputs are not finite", time.monotonic() - start_time
            )
        if self.plan or step_count:
            serialized_network = worker.scorer.calibrate_scores(serialized_network)
        score = worker.scorer.evaluate_ap(serialized_network)
        return TrialResult(
            message=message,
            seconds=time.monotonic() - start_time,
            serialized_network=serialized_network,
            score=score,
            divergence=divergence,
            steps=step_count,
            timed_out=timed_out,
            training_seconds=training_seconds,
            losses=tuple(losses),
        )

    def _build_candidate(self, worker: Worker) -> bytes:
        if not self.plan:
            return self.parent
        builder = worker.cache.get_candidate_builder(self.parent)
        return serialize_network(builder.build_candidate(self.plan))

    def _distill_network(
        self, worker: Worker, serialized_network: bytes, rate_fraction: float, on_loss: LossCallback
    ) -> tuple[bytes, int]:
        """Return the distilled network and the number of completed steps."""
        network = worker.cache.load_network(serialized_network)
        frozen_layer_count = self.frozen_layer_count
        if frozen_layer_count is None:
            frozen_layer_count = count_unchanged_layers(network, worker.cache.baseline_network)
        options = TrainingOptions(
            worker.micro_batch_size, worker.on_progress, self.deadline, self.snapshot_path, on_loss
        )
        step_count = worker.cache.distiller.distill(
            network, self.steps, options, frozen_layer_count, rate_fraction
        )
        return serialize_network(network), step_count
