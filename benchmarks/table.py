"""Format the headline as a Markdown table."""

from collections.abc import Sequence

from benchmarks.evaluation import EntryMetrics, Role


def format_table(metrics: Sequence[EntryMetrics], time_unit: str) -> str:
    first_winner = next(row for row in metrics if row.entry.role == Role.WINNER)
    rows = [_format_cells(row, metrics[0], first_winner, time_unit) for row in metrics]
    header = list(rows[0])
    lines = [header, ["---"] * len(header), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_cells(
    metrics: EntryMetrics, baseline: EntryMetrics, first_winner: EntryMetrics, time_unit: str
) -> dict[str, str]:
    entry = metrics.entry
    is_winner = entry.role == Role.WINNER
    is_baseline = metrics is baseline
    return {
        "Model": f"**{entry.name}**" if is_winner else entry.name,
        "Precision": metrics.precision,
        "FLOPs": f"{entry.flops_fraction:.0%}",
        "MB": f"{metrics.file_bytes / 1e6:.1f}",
        "ms": f"{metrics.milliseconds:.2f}",
        "Speedup": f"{baseline.milliseconds / metrics.milliseconds:.1f}x",
        "Val AP": f"{metrics.val_ap:.2f}" if is_baseline else str(metrics.val_gain),
        "Test AP": f"{metrics.test_ap:.2f}" if is_baseline else str(metrics.test_gain),
        "First winner's lead": "" if metrics is first_winner else str(metrics.winner_test_gain),
        time_unit: f"{entry.seconds:.0f}",
    }
