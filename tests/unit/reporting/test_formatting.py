from types import SimpleNamespace

import pytest

from rankcut.reporting.formatting import CostFormatter

pytestmark = pytest.mark.quick

BASELINE = SimpleNamespace(number=0, cost=1.0)
WINNER = SimpleNamespace(number=1, cost=0.5)
SMALLEST = SimpleNamespace(number=2, cost=0.25)


def build_result(precision):
    """Return a result whose winner takes 4 ms at `precision`, against 10 ms for the baseline."""
    before = SimpleNamespace(latency_ms=10, deployed=SimpleNamespace(precision="fp32"))
    after = SimpleNamespace(latency_ms=4, deployed=SimpleNamespace(precision=precision))
    return SimpleNamespace(winner=WINNER, confirmed=SimpleNamespace(before=before, after=after))


def test_counted_cost_is_a_fraction_of_the_baseline():
    assert CostFormatter("flops").format_cost(WINNER) == "50% of the FLOPs"


def test_latency_without_a_result_is_a_speedup():
    assert CostFormatter("latency").format_cost(WINNER) == "2.0x speedup"


@pytest.mark.parametrize(
    ("precision", "trial", "expected"),
    [
        ("fp32", BASELINE, "10.00 ms, 1.0x speedup"),
        ("int8", BASELINE, "8.00 ms, 1.2x speedup"),
        ("int8", WINNER, "4.00 ms, 2.5x speedup"),
        ("int8", SMALLEST, "2.00 ms, 5.0x speedup"),
    ],
)
def test_latency_has_the_same_reference_as_the_verdict(precision, trial, expected):
    assert CostFormatter("latency", build_result(precision)).format_cost(trial) == expected
