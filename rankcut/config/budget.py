"""Parse the limits of --budget, and combine them into the single cost that a search minimizes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, cast

from rankcut.errors import InputError

CostMetric = Literal["flops", "params", "latency", "size"]
COUNT_UNITS = {"k": 1e3, "M": 1e6, "G": 1e9}
# The base unit is milliseconds for latency, and bytes for size.
UNITS: dict[CostMetric, dict[str, float]] = {
    "flops": COUNT_UNITS,
    "params": COUNT_UNITS,
    "latency": {"ms": 1, "s": 1e3},
    "size": {"kB": 1e3, "MB": 1e6, "KiB": 2**10, "MiB": 2**20},
}
EXAMPLES = {"flops": "2G", "params": "500k", "latency": "8ms", "size": "2MB"}
# The search aims below these limits, so that they still hold when the export is measured again.
SAFETY_MARGINS = {"latency": 0.95, "size": 0.99}
LIMIT_PATTERN = re.compile(r"\s*(\w+)\s*=\s*(\d*\.?\d+(?:e-?\d+)?)\s*([a-zA-Z%]*)\s*")


@dataclass(frozen=True)
class BudgetLimit:
    metric: CostMetric
    value: float
    unit: str = ""  # empty if `value` is a fraction of the baseline's cost

    @classmethod
    def parse(cls, text: str) -> Self:
        match = LIMIT_PATTERN.fullmatch(text)
        if not match:
            raise InputError(
                f"Cannot parse {text.strip()!r} in --budget. "
                "Write it like latency=8ms or flops=50%."
            )
        name, value, suffix = match[1].lower(), float(match[2]), match[3]
        if name not in UNITS:
            raise InputError(f"--budget can limit {', '.join(UNITS)}, got {name!r}.")
        metric = cast(CostMetric, name)
        units = {unit.lower(): unit for unit in UNITS[metric]}
        if suffix.lower() in units and 0 < value < math.inf:
            return cls(metric, value, units[suffix.lower()])
        fraction = value / 100 if suffix == "%" else value
        if suffix in ("", "%") and 0 < fraction < 1:
            return cls(metric, fraction)
        raise InputError(
            f"Cannot use {text.strip()} in --budget. Pass a fraction of the baseline in (0, 1), "
            f"such as {name}=0.5 or {name}=50%, or a positive amount in "
            f"{' or '.join(UNITS[metric])}, such as {name}={EXAMPLES[name]}."
        )

    def __str__(self) -> str:
        return f"{self.metric}={self.value:.12g}{self.unit}"

    def to_absolute(self, baseline: float) -> float:
        """Return the limit in base units. `baseline` is the baseline's cost in those units."""
        return self.value * (UNITS[self.metric][self.unit] if self.unit else baseline)

    def round_up_to(self, amount: float, baseline: float) -> Self:
        """Return a limit in the same unit that allows `amount`, to three significant digits."""
        value = self.value * amount / self.to_absolute(baseline)
        step = 10 ** (math.floor(math.log10(value)) - 2)
        return type(self)(self.metric, math.ceil(value / step) * step, self.unit)


def parse_budget(text: str | None) -> tuple[BudgetLimit, ...]:
    if text is None:
        return ()
    limits = tuple(map(BudgetLimit.parse, text.strip(" ,").split(",")))
    if len({limit.metric for limit in limits}) < len(limits):
        raise InputError(f"--budget must not limit a metric twice, got {text}.")
    return limits


@dataclass(frozen=True)
class CostNormalizer:
    """Combines relative costs into the search's single cost.

    That cost is 1 for the baseline, and at most `bound` exactly when every limit is met.
    """

    measure: CostMetric  # the metric to use if there are no limits
    limits: dict[CostMetric, float]  # as fractions of the baseline's cost

    @classmethod
    def from_limits(
        cls,
        metric: CostMetric,
        limits: tuple[BudgetLimit, ...],
        baseline_costs: Mapping[CostMetric, float],
    ) -> Self:
        """Convert `limits` to fractions. `baseline_costs` must cover each limit that has a unit."""
        fractions = {}
        for limit in limits:
            baseline_cost = baseline_costs[limit.metric] if limit.unit else 1
            margin = SAFETY_MARGINS.get(limit.metric, 1)
            fractions[limit.metric] = margin * limit.to_absolute(baseline_cost) / baseline_cost
        return cls(metric, fractions)

    @property
    def metrics(self) -> tuple[CostMetric, ...]:
        return tuple(self.limits) or (self.measure,)

    @property
    def bound(self) -> float | None:
        return min(self.limits.values(), default=None)

    def combine_costs(self, relative_costs: Mapping[CostMetric, float]) -> float:
        if self.bound is None:
            return relative_costs[self.measure]
        return max(
            relative_costs[metric] * (self.bound / limit) for metric, limit in self.limits.items()
        )
