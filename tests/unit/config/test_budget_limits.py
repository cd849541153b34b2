"""Parsing of `--budget`, and the combination of several limits into one cost."""

import random

import pytest

from rankcut.config.budget import BudgetLimit, CostNormalizer, parse_budget
from rankcut.errors import InputError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("latency=8ms", 8),
        ("Latency = 0.02 s", 20),
        ("size=2MB", 2e6),
        ("size=500kb", 5e5),
        ("size=1MiB", 2**20),
        ("params=500k", 5e5),
        ("params=1.2M", 1.2e6),
        ("flops=2G", 2e9),
        ("flops=50%", 500),
        ("latency=.25", 250),
    ],
)
def test_parse_budget_converts_units(text, expected):
    [limit] = parse_budget(text)
    assert limit.to_absolute(1000) == pytest.approx(expected)
    assert BudgetLimit.parse(str(limit)) == limit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("latency=8", "latency=8ms"),
        ("size=2ms", "size=2MB"),
        ("flops=150%", "fraction"),
        ("8ms", "Write it like"),
        ("latency=0ms", "Cannot use"),
        ("size=1MB,size=50%", "twice"),
        ("", "Write it like"),
        ("size=1,5MB", "size=2MB"),
    ],
)
def test_parse_budget_rejects_invalid_limits(text, message):
    with pytest.raises(InputError, match=message):
        parse_budget(text)


def test_combined_cost_is_within_bound_exactly_when_all_limits_are_met():
    rng = random.Random(0)
    for _ in range(200):
        metrics = rng.sample(["flops", "params", "latency", "size"], rng.randint(1, 4))
        limits = {metric: rng.uniform(0.1, 1.5) for metric in metrics}
        normalizer = CostNormalizer(metrics[0], limits)
        costs = {metric: rng.random() for metric in metrics}
        meets_all_limits = all(costs[metric] <= limits[metric] for metric in metrics)
        assert (normalizer.combine_costs(costs) <= normalizer.bound) == meets_all_limits
        assert normalizer.combine_costs(dict.fromkeys(metrics, 1.0)) == 1
