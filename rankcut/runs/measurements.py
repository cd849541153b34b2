"""Measurements that a run stores in its journal, so that a resumed run does not repeat them."""

from collections.abc import Callable, Iterable, Sequence

from rankcut.cost.latency_model import LatencyCoefficients
from rankcut.deploy.files import ModelFiles
from rankcut.files import compute_digest
from rankcut.measure.comparison import Comparison
from rankcut.runs.journal import Journal
from rankcut.runs.keys import JournalKey
from rankcut.runs.records import ExportSummary, Trial
from rankcut.search.evaluator import POLICY_VERSION
from rankcut.space.changes import Change


class MeasurementCache:
    """Typed access to the stored measurements. `get_or_*` calls `measure` only on a miss."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get_or_estimate_sensitivities(
        self, parent: Trial, changes: Sequence[Change], estimate: Callable[[], dict[str, float]]
    ) -> dict[str, float]:
        """Return the sensitivities that were estimated together for `changes`, by change name."""
        digest = compute_digest([POLICY_VERSION, parent.key, [str(change) for change in changes]])
        key = JournalKey.SENSITIVITY.with_suffix(digest)
        return self._journal.get_or_compute(key, dict[str, float], estimate)

    def get_or_measure_remaining_seconds(
        self,
        time_limit: float,
        start_time: float,
        trial_numbers: Iterable[int],
        measure: Callable[[], float],
    ) -> float:
        """Return the time that was left when the search first had exactly `trial_numbers`."""
        state = compute_digest([POLICY_VERSION, time_limit, start_time, sorted(trial_numbers)])
        key = JournalKey.REMAINING_SECONDS.with_suffix(state)
        return self._journal.get_or_compute(key, float, measure)

    def get_or_fit_latency_coefficients(
        self, fit: Callable[[], LatencyCoefficients]
    ) -> LatencyCoefficients:
        key = JournalKey.LATENCY_COEFFICIENTS
        return self._journal.get_or_compute(key, LatencyCoefficients, fit)

    def get_or_measure_latency(self, digest: str, measure: Callable[[], float]) -> float:
        """Return the milliseconds that --timer reported for the model with `digest`."""
        return self._journal.get_or_compute(JournalKey.LATENCY.with_suffix(digest), float, measure)

    def get_or_compare_trials(
        self, before: Trial, after: Trial, measure: Callable[[], Comparison]
    ) -> Comparison:
        """Return the held-out comparison of two trials' checkpoints."""
        key = JournalKey.COMPARISON.with_suffix(POLICY_VERSION, before.checkpoint, after.checkpoint)
        return self._journal.get_or_compute(key, Comparison, measure)

    def get_or_compare_export(
        self, files: ModelFiles, measure: Callable[[], Comparison]
    ) -> Comparison:
        """Return the held-out comparison of the baseline with the exported `files`."""
        key = JournalKey.COMPARISON.with_suffix(compute_digest(files.digests))
        return self._journal.get_or_compute(key, Comparison, measure)

    def get_or_evaluate_export(
        self, files: ModelFiles, measure: Callable[[], ExportSummary]
    ) -> ExportSummary:
        """Return the validation AP of the exported `files`."""
        key = JournalKey.EXPORT_SUMMARY.with_suffix(compute_digest(files.digests))
        return self._journal.get_or_compute(key, ExportSummary, measure)

    def get_float_layers(self, trial: Trial) -> tuple[int, ...]:
        """Return the layers that the latest export of `trial` left unquantized."""
        key = JournalKey.FLOAT_LAYERS.with_suffix(trial.checkpoint)
        return self._journal.get(key, tuple[int, ...]) or ()

    def save_float_layers(self, trial: Trial, layer_indices: Sequence[int]) -> None:
        self._journal.put(JournalKey.FLOAT_LAYERS.with_suffix(trial.checkpoint), layer_indices)
