"""Evaluate and time exported models under identical conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from benchmarks.context import BenchmarkContext
from rankcut.measure import latency
from rankcut.measure.evaluated_model import evaluate_exported_model
from rankcut.measure.interval import Interval, compute_ap_difference
from rankcut.runtimes.exported_model import ExportedModel

TIMING_SECONDS = 30


class Role(StrEnum):
    BASELINE = auto()
    PEER = auto()
    CURVE = auto()
    WINNER = auto()  # the point of the curve that the search recommends


@dataclass(frozen=True)
class Entry:
    name: str
    series: str  # the plot joins the entries of one series
    role: Role
    file: str  # relative to the output directory
    flops_fraction: float
    seconds: float  # to train and export it


@dataclass(frozen=True)
class EntryMetrics:
    entry: Entry
    precision: str
    milliseconds: float
    file_bytes: int
    val_ap: float
    test_ap: float
    val_gain: Interval  # over the first entry
    test_gain: Interval
    winner_test_gain: Interval  # of the first winner, over this entry


def evaluate_entries(
    context: BenchmarkContext, entries: Sequence[Entry], threads: int
) -> list[EntryMetrics]:
    paths = [context.output_directory / entry.file for entry in entries]
    models = [ExportedModel.from_path(path, threads) for path in paths]
    val_results = [evaluate_exported_model(model, context.splits.val) for model in models]
    test_results = [evaluate_exported_model(model, context.splits.holdout) for model in models]
    timers = [latency.create_exported_timer(model) for model in models]
    timings = latency.measure_interleaved(timers, TIMING_SECONDS)
    winner_index = [entry.role for entry in entries].index(Role.WINNER)
    columns = zip(entries, models, timings, val_results, test_results, strict=True)
    return [
        EntryMetrics(
            entry=entry,
            precision=model.target.precision,
            milliseconds=float(np.median(timing)),
            file_bytes=model.file_bytes,
            val_ap=val.ap,
            test_ap=test.ap,
            val_gain=compute_ap_difference([val], [val_results[0]]),
            test_gain=compute_ap_difference([test], [test_results[0]]),
            winner_test_gain=compute_ap_difference([test_results[winner_index]], [test]),
        )
        for entry, model, timing, val, test in columns
    ]
