"""The selection of the winner, on simulated held-out scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from rankcut.engine.winner_selection import MaxDropSelector
from rankcut.measure.interval import Interval
from rankcut.search.objective import MaxDropObjective

pytestmark = pytest.mark.quick

MARGIN = 1.96  # the half-width of an interval with a standard error of 1


def select_winner(gains, latency_ratios=(), allows_slowdown=False):
    """Trials 1 and up, in ranking order, have the held-out `gains` and `latency_ratios`."""
    gains = [0, *gains]
    latency_ratios = dict(enumerate(latency_ratios, 1))

    def compare_with_baseline(trial):
        gain = gains[trial.number]
        return SimpleNamespace(
            gain=Interval(gain, gain - MARGIN, gain + MARGIN),
            split="test",
            before=SimpleNamespace(latency_ms=1),
            after=SimpleNamespace(latency_ms=latency_ratios.get(trial.number, 0.5)),
        )

    baseline = SimpleNamespace(number=0, cost=1)
    ranking = [SimpleNamespace(number=n, cost=n / 10) for n in range(1, len(gains))]
    selector = MaxDropSelector(MaxDropObjective(), baseline, compare_with_baseline, allows_slowdown)
    return selector.select_winner(ranking)


@pytest.mark.parametrize("true_gain", [0, -1, -2, -3])
def test_lower_bound_exceeds_true_gain_at_most_at_nominal_rate(true_gain):
    """The nominal rate is 2.5%. Testing the next trial after each rejection would exceed it."""
    samples = np.random.default_rng(0).normal(true_gain, 1, (4000, 6))
    selections = [select_winner(gains) for gains in samples]
    errors = [
        selection.winner.number != 0 and selection.comparison.gain.low > true_gain
        for selection in selections
    ]
    assert np.mean(errors) < 0.03


@pytest.mark.parametrize(("gain", "winner", "rejected"), [(-1.5, 1, ()), (-2, 0, (1,))])
def test_significant_drop_falls_back_to_baseline(gain, winner, rejected):
    selection = select_winner([gain, 5])
    assert (selection.winner.number, selection.rejected) == (winner, rejected)


def test_slower_trial_falls_back_to_next_regardless_of_its_ap():
    selection = select_winner([-9, 0], latency_ratios=[1.3])
    assert (selection.winner.number, selection.rejected) == (2, (1,))


def test_slower_trial_wins_if_slowdown_is_allowed():
    selection = select_winner([0, 0], latency_ratios=[1.3], allows_slowdown=True)
    assert (selection.winner.number, selection.rejected) == (1, ())
