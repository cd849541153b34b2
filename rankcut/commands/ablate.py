"""`rankcut ablate`: train the baseline and its variants on equal terms, and tabulate them.

A resumed ablation executes the same steps, and skips finished work.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from rankcut.config.ablation_settings import (
    RESUME_OPTIONS,
    AblationSettings,
    parse_ablation_settings,
)
from rankcut.data.folds import Fold, assign_folds
from rankcut.device.selection import use_device
from rankcut.engine.ablation_rows import build_ablation_rows
from rankcut.engine.ablation_runner import AblationRunner, create_worker
from rankcut.engine.baseline import MIN_BASELINE_AP
from rankcut.engine.executors import open_executor
from rankcut.engine.inputs import SearchInputs, read_inputs
from rankcut.engine.log_forwarding import forward_logs
from rankcut.engine.validation import validate_fingerprint
from rankcut.errors import InputError
from rankcut.measure.latency import describe_method
from rankcut.measure.rank import compute_stage_ranks
from rankcut.model.guard import guard_ultralytics
from rankcut.model.network import Network
from rankcut.reporting.ablation import write_ablation_report
from rankcut.reporting.ablation_notes import describe_evaluation, describe_training
from rankcut.runs.ablation import AblationDirectory, AblationResult
from rankcut.search.listener import Listener
from rankcut.space.variants import BASELINE_VARIANT, Variant, build_default_variants
from rankcut.tasks import TASKS

logger = logging.getLogger(__name__)


def run_ablation(
    settings: AblationSettings, output_directory: Path, listener: Listener
) -> AblationResult:
    """Start or resume the ablation in `output_directory`, and return its result."""
    with forward_logs(listener.say), AblationDirectory.open_locked(output_directory) as run:
        inputs, folds = _validate_inputs(run, settings)
        with guard_ultralytics(run.path / "ultralytics.log"), use_device(inputs.device):
            result = run.find_ablation_result()
            if not result or not run.are_models_intact():
                result = _execute_ablation(run, settings, inputs, folds, listener)
                run.save_ablation_result(result)
            listener.begin("Writing the tables")
            write_ablation_report(run)
            return result


def resume_ablation(
    run_path: Path, changes: Mapping[str, Any], listener: Listener
) -> AblationResult:
    changes = {name: value for name, value in changes.items() if value is not None}
    if fixed_names := changes.keys() - set(RESUME_OPTIONS):
        raise InputError(
            f"A resumed ablation cannot change {min(fixed_names)!r}. Start a new one instead."
        )
    options = AblationDirectory.open_existing(run_path).read_settings()
    if changes.keys() & {"workers", "cluster"}:  # these two exclude each other
        options |= {"workers": None, "cluster": None}
    return run_ablation(parse_ablation_settings(options | changes), run_path, listener)


def _validate_inputs(
    run: AblationDirectory, settings: AblationSettings
) -> tuple[SearchInputs, list[Fold]]:
    """Read the inputs and check them against `run`. Only valid inputs are stored in it."""
    if run.has_started and (difference := settings.describe_difference(run.read_settings())):
        raise InputError(
            f"{run.path} holds a different ablation: {difference}. Use the same options, or pass "
            "a different --out."
        )
    stored_fingerprint = run.find_input_fingerprint()
    with guard_ultralytics():
        inputs = read_inputs(settings.shared, run.path, stored_fingerprint)
        for variant in settings.variants:
            variant.build_plan(inputs.arch)
    fingerprint = inputs.compute_fingerprint()
    if stored_fingerprint:
        validate_fingerprint(run, stored_fingerprint, fingerprint)
    folds = assign_folds(inputs.dataset, inputs.splits, settings.folds, inputs.is_trained)

    run.save_settings(settings.to_options())
    if not stored_fingerprint:
        run.save_input_fingerprint(fingerprint)
    return inputs, folds


def _execute_ablation(
    run: AblationDirectory,
    settings: AblationSettings,
    inputs: SearchInputs,
    folds: Sequence[Fold],
    listener: Listener,
) -> AblationResult:
    steps = None
    if not settings.shared.epochs:
        steps = run.get_or_create_step_count(inputs.step_budget.final_steps)
    notes = [describe_training(inputs, steps), *describe_evaluation(inputs, folds, settings.seeds)]
    for note in notes:
        logger.info(note)

    with open_executor(settings.shared, create_worker(inputs)) as executor:
        runner = AblationRunner(run, inputs, folds, settings.seeds, steps, executor, listener)
        if steps:
            teacher_ap = fmean(score.ap for score in runner.prepare_teachers())
            notes.append(f"The teacher's AP on the same images is {teacher_ap:.2f}.")

        variants = [BASELINE_VARIANT, *settings.variants]
        if not settings.variants:
            variants += run.get_or_create_variants(
                lambda: _list_default_variants(runner.get_trained_baseline())
            )
        scores = runner.score_variants(variants)
        arch = runner.get_trained_baseline().with_image_size(inputs.imgsz).arch

    listener.begin("Measuring latency")
    rows = build_ablation_rows(
        variants, scores, arch, inputs.dataset.names, inputs.device, listener.progress
    )
    notes.append(f"Latency is the median at batch size 1: {describe_method(inputs.device)}.")
    if rows[0].ap < MIN_BASELINE_AP:
        notes.append("The baseline's AP is too low to compare variants with. Train for longer.")
    return AblationResult(
        rows=rows,
        ap_name=TASKS[arch.task].ap_name,
        notes=(*notes, *runner.warnings),
        command=settings.format_command(),
        seconds=round(run.elapsed_seconds, 1),
    )


def _list_default_variants(network: Network) -> list[Variant]:
    stages = compute_stage_ranks(network)
    ranks = {stage.layer: stage.rank for stage in stages if stage.rank is not None}
    return build_default_variants(network.arch, sorted(ranks, key=ranks.__getitem__))
