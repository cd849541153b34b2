"""Plot the headline. Names go in the legend, where they cannot overlap."""

from collections.abc import Sequence
from itertools import cycle, groupby
from operator import attrgetter
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.evaluation import EntryMetrics, Role

GRAY = "#64748b"
BASELINE_STYLES = (("black", "s"), (GRAY, "o"), (GRAY, "D"))
PEER_STYLES = (("#d97706", "^"), ("#dc2626", "v"), ("#15803d", "P"), ("#a21caf", "X"))
CURVE_COLORS = ("#2563eb", "#1e3a8a", "#60a5fa", "#0891b2", "#155e75", "#67e8f9")
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "headline"}  # small and reproducible


def plot_headline(
    metrics: Sequence[EntryMetrics], title: str, image_count: int, time_unit: str, path: Path
) -> None:
    baseline = metrics[0]
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.axhline(baseline.test_ap, color=GRAY, linestyle="--", linewidth=0.8)
    baselines = _filter_by_role(metrics, Role.BASELINE)
    for point, style in zip(baselines, cycle(BASELINE_STYLES)):
        _draw_series(axes, [point], *style, time_unit)
    peers = _select_fastest_precisions(_filter_by_role(metrics, Role.PEER))
    for series, style in zip(_group_by_series(peers), cycle(PEER_STYLES)):
        _draw_series(axes, series, *style, time_unit)
    curves = _group_by_series(_filter_by_role(metrics, Role.CURVE, Role.WINNER))
    for series, color in zip(curves, cycle(CURVE_COLORS)):
        _draw_series(axes, series, color, "o", time_unit)
    winners = zip(*map(_get_coordinates, _filter_by_role(metrics, Role.WINNER)), strict=True)
    ring = {"markersize": 14, "markerfacecolor": "none", "color": CURVE_COLORS[0]}
    axes.plot(*winners, "o", label="The recommended model", **ring)
    axes.set_title(title, loc="left")
    axes.set_xlabel("Images per second, at batch size 1")
    axes.set_ylabel(f"AP on {image_count} held-out images\nwith the 95% interval of its change")
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    with rc_context(SVG_SETTINGS):
        figure.savefig(path, metadata={"Date": None})


def _filter_by_role(metrics: Sequence[EntryMetrics], *roles: Role) -> list[EntryMetrics]:
    return [point for point in metrics if point.entry.role in roles]


def _select_fastest_precisions(points: Sequence[EntryMetrics]) -> list[EntryMetrics]:
    exports_by_name = groupby(points, lambda point: point.entry.name)
    return [min(exports, key=attrgetter("milliseconds")) for _, exports in exports_by_name]


def _group_by_series(points: Sequence[EntryMetrics]) -> list[list[EntryMetrics]]:
    return [list(series) for _, series in groupby(points, lambda point: point.entry.series)]


def _draw_series(
    axes: Axes, points: Sequence[EntryMetrics], color: str, marker: str, time_unit: str
) -> None:
    first = points[0]
    label = f"{first.entry.series}, {first.precision}: {first.entry.seconds:,.0f} {time_unit}"
    throughputs, aps = zip(*sorted(map(_get_coordinates, points)), strict=True)
    linestyle = "-" if len(points) > 1 else "none"
    axes.plot(throughputs, aps, marker=marker, linestyle=linestyle, color=color, label=label)
    for point in points:
        _draw_interval(axes, point, color)


def _draw_interval(axes: Axes, point: EntryMetrics, color: str) -> None:
    margin = point.test_gain.high - point.test_gain.value
    style = {"color": color, "alpha": 0.35, "linewidth": 1, "capsize": 2}
    axes.errorbar(*_get_coordinates(point), yerr=margin, **style)


def _get_coordinates(point: EntryMetrics) -> tuple[float, float]:
    """Return the images per second and the test AP."""
    return 1000 / point.milliseconds, point.test_ap
