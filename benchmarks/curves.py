"""rankcut's side of the headline: searches, and the exports of their trade-off curves."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import rankcut
from benchmarks.context import BenchmarkContext
from benchmarks.evaluation import Entry, Role
from rankcut.deploy.conversion import SQUARE_PROPORTIONS
from rankcut.runs.directory import RunDirectory
from rankcut.runs.journal import Journal
from rankcut.runtimes import DeploymentTarget


class FinishedSearch(NamedTuple):
    run_path: Path
    seconds: float  # CPU seconds on one thread; a run directory records wall time only


def run_searches(
    context: BenchmarkContext, target: DeploymentTarget, seed_count: int
) -> list[FinishedSearch]:
    """Run a default search for each seed, from the baseline and then from the nano."""
    searches = []
    for weights_path in filter(None, (context.weights_path, context.nano_path)):
        for seed in range(seed_count):
            name = f"search-{weights_path.stem}-{target.name}-{seed}"
            run_path = context.output_directory / name
            run_search = partial(_run_search, context, weights_path, run_path, target, seed)
            seconds = context.measure_once(name, run_search)["seconds"]
            searches.append(FinishedSearch(run_path, seconds))
    return searches


def validate_searches(
    context: BenchmarkContext, searches: Sequence[FinishedSearch], target: DeploymentTarget
) -> None:
    """Exit unless each of `searches` is finished, with the peers' dataset and input aspect."""
    for search in searches:
        run = RunDirectory.open_existing(search.run_path)
        if not run.get_result():
            raise SystemExit(f"{search.run_path} must be a finished search.")
        # A run keeps its input aspect only in its own runtime.
        has_target_runtime = run.read_settings().get("runtime") == target.name
        proportions = run.get_setup().proportions if has_target_runtime else SQUARE_PROPORTIONS
        if proportions != context.proportions:
            raise SystemExit(
                f"{search.run_path} exports another input aspect than the peers. "
                f"Search this dataset with --runtime {target.name}."
            )
        rankcut.resume(search.run_path, data=context.data_path)  # rejects another dataset


def build_curve_entries(
    context: BenchmarkContext, search: FinishedSearch, target: DeploymentTarget
) -> list[Entry]:
    """Export each point of the curve of `search` for `target`, costliest first."""
    run = RunDirectory.open_existing(search.run_path)
    settings, result = run.read_settings(), run.get_result()
    series = f"rankcut from {Path(settings['model']).stem}, seed {settings['seed']}"
    trials = {trial.number: trial for trial in result.trials}

    def export_trial(number: int) -> dict:
        directory = context.output_directory / "files" / target.name / f"{run.path.name}-{number}"
        shutil.rmtree(directory, ignore_errors=True)
        options = {"format": target.runtime.format, "precision": target.precision}
        path = rankcut.export(run.path, directory, trial=number, **options)
        return {"file": str(path.relative_to(context.output_directory))}

    entries = []
    for point in result.curve:
        name = f"{series}, trial {point.trial}"
        exported = context.measure_once(
            f"export {run.path.name}, {name}, for {target}", partial(export_trial, point.trial)
        )
        entry = Entry(
            name=name,
            series=series,
            role=Role.WINNER if point.trial == result.winner.number else Role.CURVE,
            file=exported["file"],
            flops_fraction=trials[point.trial].flops / context.baseline_flops,
            seconds=search.seconds + exported["seconds"],
        )
        entries.append(entry)
    return entries


def _run_search(
    context: BenchmarkContext,
    weights_path: Path,
    run_path: Path,
    target: DeploymentTarget,
    seed: int,
) -> dict:
    earlier_wall_seconds = Journal(run_path / "journal.jsonl").elapsed_seconds
    start_time = context.clock()
    rankcut.search(
        weights_path,
        context.data_path,
        out=run_path,
        device=context.device,
        runtime=target.name,
        precision=target.precision,
        seed=seed,
    )
    return {"seconds": earlier_wall_seconds + context.clock() - start_time}
