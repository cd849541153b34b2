"""Changes of objective. A run has one phase for each objective that it is resumed with."""

import math
from dataclasses import replace

from rankcut.config.settings import OBJECTIVE_SETTINGS, Settings
from rankcut.deploy.files import write_model
from rankcut.files import compute_digest
from rankcut.runs.directory import RunDirectory
from rankcut.runs.records import Result, SearchPhase
from rankcut.search.evaluator import POLICY_VERSION
from rankcut.search.strategies import STRATEGIES


def switch_objective(run: RunDirectory, settings: Settings) -> Result | None:
    """Prepare `run` for the objective of `settings`, and return its result if it has one.

    A finished run is reopened if `settings` ask for more search. Call this before saving
    `settings`, because it compares them with the stored ones.
    """
    if result := run.get_result():
        stored_settings = Settings.from_dict(run.read_settings())
        if not _needs_more_search(stored_settings, settings, result):
            return result
        run.reopen_search()
    return _restore_earlier_result(run, settings)


def get_or_start_phase(run: RunDirectory, settings: Settings) -> SearchPhase:
    objective_digest = compute_digest([POLICY_VERSION, *_get_objective_values(settings)])
    phase = run.find_phase()
    if phase and phase.goal == objective_digest:
        return phase
    phase = SearchPhase(
        goal=objective_digest,
        earlier=run.get_trials()[-1].number,
        started=run.elapsed_seconds,
        earlier_winner=run.get_earlier_winner_number(),
    )
    run.save_phase(phase)
    return phase


def _get_objective_values(settings: Settings) -> list[object]:
    return [getattr(settings, name) for name in OBJECTIVE_SETTINGS]


def _needs_more_search(previous: Settings, current: Settings, result: Result) -> bool:
    """Return whether the objective changed, or the time limit that ended `result` was raised."""
    has_more_time = (current.time or math.inf) > (previous.time or math.inf)
    if result.out_of_time and has_more_time:
        return True
    return _get_objective_values(previous) != _get_objective_values(current)


def _restore_earlier_result(run: RunDirectory, settings: Settings) -> Result | None:
    """Abandon an unfinished objective if `settings` ask for the one that finished before it."""
    result = run.get_earlier_result()
    earlier_values = run.get_earlier_settings()
    if not result or not earlier_values:
        return None
    earlier_settings = _normalize_objective(Settings.from_dict(earlier_values))
    if _needs_more_search(earlier_settings, _normalize_objective(settings), result):
        return None
    # The abandoned phase may have been interrupted while it was replacing `best/`.
    checkpoint = run.load_checkpoint(result.winner)
    write_model(checkpoint, result.baseline.arch, run.path / "best", replace=True)
    return result


def _normalize_objective(settings: Settings) -> Settings:
    """Make equal objectives compare equal, as `resume` cannot unset `max_drop` or `trials`."""
    return replace(
        settings,
        max_drop=0.0 if settings.budget else settings.max_drop,
        trials=settings.trials or STRATEGIES[settings.strategy].default_trial_count,
    )
