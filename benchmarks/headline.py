"""Latency against held-out AP, for rankcut's curves and for peers with a search's seconds."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.curves import FinishedSearch, build_curve_entries
from benchmarks.evaluation import Entry, EntryMetrics, Role, evaluate_entries
from benchmarks.peers import PEERS, PeerBudget
from benchmarks.plot import plot_headline
from benchmarks.stock_export import export_with_ultralytics
from benchmarks.table import format_table
from rankcut.files import compute_digest
from rankcut.measure.latency import describe_conditions
from rankcut.runs.directory import RunDirectory
from rankcut.runtimes import DeploymentTarget


def run_headline(
    context: BenchmarkContext,
    target: DeploymentTarget,
    searches: Sequence[FinishedSearch],
    peer_names: Sequence[str],
    budget: PeerBudget | None,
) -> str:
    """Write the plot, and return the table. `budget` defaults to that of the first search."""
    if not budget:
        winner = RunDirectory.open_existing(searches[0].run_path).get_result().winner
        budget = PeerBudget(searches[0].seconds, winner.flops / context.baseline_flops)
    entries = _build_peer_entries(context, target, peer_names, budget)
    for search in searches:
        entries += build_curve_entries(context, search, target)
    metrics = context.journal.get_or_compute(
        f"metrics {compute_digest([asdict(entry) for entry in entries])}",
        list[EntryMetrics],
        partial(evaluate_entries, context, entries, target.threads),
    )
    title = f"{context.weights_path.name} in {target.runtime.title}, {describe_conditions(target)}"
    time_unit = "CPU s" if context.uses_cpu_time else "s"
    plot_path = context.output_directory / f"headline-{target.name}.svg"
    plot_headline(metrics, title, len(context.splits.holdout), time_unit, plot_path)
    return f"{title}\n\n{format_table(metrics, time_unit)}"


def train_peer(context: BenchmarkContext, name: str, budget: PeerBudget) -> dict:
    return context.measure_once(name, partial(PEERS[name].train, context, budget))


def _build_peer_entries(
    context: BenchmarkContext,
    target: DeploymentTarget,
    peer_names: Sequence[str],
    budget: PeerBudget,
) -> list[Entry]:
    """Export the baseline and each peer in every precision, as INT8 is not always the fastest."""
    models = {
        "baseline": {
            "title": "Baseline",
            "checkpoint": context.weights_path,
            "imgsz": context.baseline.imgsz,
            "flops": 1.0,
            "seconds": 0.0,
        }
    }
    for name in peer_names:
        models[name] = train_peer(context, name, budget) | {"title": PEERS[name].title}
    entries = []
    for name, model in models.items():
        checkpoint = context.output_directory / model["checkpoint"]
        for precision in target.runtime.precisions:
            exported = export_with_ultralytics(
                context, name, checkpoint, model["imgsz"], replace(target, precision=precision)
            )
            entry = Entry(
                name=f"{model['title']}, {model['imgsz']} px",
                series=model["title"],
                role=Role.BASELINE if name == "baseline" else Role.PEER,
                file=exported["file"],
                flops_fraction=model["flops"],
                seconds=model["seconds"] + exported["seconds"],
            )
            entries.append(entry)
    return entries
