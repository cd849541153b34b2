"""Select the trials of a run that a command refers to."""

from collections.abc import Sequence

from rankcut.errors import InputError
from rankcut.runs.directory import RunDirectory
from rankcut.runs.records import Trial, build_alternatives, build_ap_model
from rankcut.search.evaluator import Observation
from rankcut.search.objective import create_objective, rank_candidates


def select_trial(run: RunDirectory, number: int | None, max_drop: float | None) -> Trial:
    """Return trial `number`, or else the best one within `max_drop`, or else the run's best."""
    if number is not None:
        trials = {trial.number: trial for trial in run.get_trials()}
        if number not in trials:
            raise InputError(f"There is no trial {number}. This run has trials 0 to {max(trials)}.")
        return trials[number]
    if max_drop is not None:
        ranking = rank_trials(run, max_drop=max_drop)
        if not ranking:
            raise InputError(f"No trial gains {-max_drop} AP. Pass a larger --max-drop.")
        return ranking[0]
    best_trial = find_best_trial(run)
    if not best_trial:
        raise InputError(
            "No trial satisfies this run's objective yet. Resume the run, or pass --trial or "
            "--max-drop."
        )
    return best_trial


def rank_trials(
    run: RunDirectory, max_drop: float = 0.0, budget: float | None = None
) -> list[Trial]:
    """Return the trials within `max_drop` or `budget`, best first, as the result ranks them."""
    result = run.get_latest_result()
    ap_model = build_ap_model(result.trials, run.get_setup()) if result else run.fit_ap_model()
    objective = create_objective(max_drop, budget, run.get_objective().prefers_new_activation)
    ranking = rank_candidates(ap_model, objective, result.decision if result else None)
    return _get_observed_trials(run, ranking)


def list_curve_trials(run: RunDirectory) -> list[int]:
    """Return the trial numbers on the result's trade-off curve, or on the curve so far."""
    if result := run.get_latest_result():
        alternatives = result.curve
    else:
        alternatives = build_alternatives(run.fit_ap_model(), run.get_objective(), None)
    return [alternative.trial for alternative in alternatives]


def find_best_trial(run: RunDirectory) -> Trial | None:
    """Return the winner, or the best trial so far if the run has no result."""
    if result := run.get_latest_result():
        return result.winner
    normalizer = run.get_cost_normalizer()
    if not normalizer:
        return None
    ranking = rank_candidates(run.fit_ap_model(normalizer), run.get_objective(normalizer))
    return _get_observed_trials(run, ranking)[0] if ranking else None


def _get_observed_trials(run: RunDirectory, observations: Sequence[Observation]) -> list[Trial]:
    trials = {trial.number: trial for trial in run.get_trials()}
    return [trials[observation.number] for observation in observations]
