"""Smoke tests of benchmarks/, which imports rankcut's internals. They assert no timings."""

import ast
import pkgutil

import pytest

import benchmarks
import rankcut
from benchmarks import memory, scoring_cost, step_time
from benchmarks.context import BenchmarkContext
from benchmarks.curves import FinishedSearch, build_curve_entries
from benchmarks.evaluation import Entry, Role, evaluate_entries
from benchmarks.peers import PeerBudget, train_nano, train_smaller_input
from benchmarks.plot import plot_headline
from benchmarks.table import format_table
from rankcut.model.checkpoint import read_checkpoint
from rankcut.runtimes import DeploymentTarget
from tests.support.constants import REPOSITORY_ROOT

MODULE_NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
NEEDS_EXTRA = ("benchmarks.fastnas", "benchmarks.pruning")


@pytest.fixture
def context(weights, data, tmp_path, ultralytics_guard):
    return BenchmarkContext(weights, data, tmp_path, "cpu", nano_path=weights)


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_imported_project_names_exist(name):
    """Check the import statements, as two modules need the `bench` extra to be imported."""
    tree = ast.parse((REPOSITORY_ROOT / "benchmarks" / f"{name}.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert imports
    for node in imports:
        if node.module.startswith(("rankcut", "benchmarks")) and node.module not in NEEDS_EXTRA:
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []


def test_step_timers_run_both_trainers(context, monkeypatch):
    monkeypatch.setattr(step_time, "WARMUP_STEPS", 1)
    monkeypatch.setattr(step_time, "TIMED_STEPS", 1)
    assert step_time.time_distillation_step(context, 32) > 0
    assert step_time.time_stock_step(context, 32) > 0


def test_peer_trains_within_its_flops_budget(context):
    peer = train_smaller_input(context, PeerBudget(seconds=0.01, flops_fraction=0.25))
    assert (peer["imgsz"], peer["flops"]) == (32, 0.25)
    assert (context.output_directory / peer["checkpoint"]).is_file()


def test_nano_is_distilled_at_its_own_input_size(context):
    peer = train_nano("nano-large", context, PeerBudget(seconds=0.01, flops_fraction=0.25))
    assert (peer["imgsz"], peer["flops"]) == (96, pytest.approx(2.25))
    train_args = read_checkpoint(context.output_directory / peer["checkpoint"]).train_args
    assert train_args["imgsz"] == 96


def test_curve_entries_have_one_winner(context, finished_run):
    search = FinishedSearch(finished_run, seconds=100)
    entries = build_curve_entries(context, search, DeploymentTarget("torch", "fp32"))
    assert [entry.role for entry in entries].count(Role.WINNER) == 1
    assert all((context.output_directory / entry.file).is_file() for entry in entries)
    assert all(0 < entry.flops_fraction <= 1 and entry.seconds > 100 for entry in entries)


def test_headline_tabulates_and_plots_exports(context, finished_run, monkeypatch):
    monkeypatch.setattr("benchmarks.evaluation.TIMING_SECONDS", 0)
    path = rankcut.export(finished_run, context.output_directory / "export", format="onnx")
    file = str(path.relative_to(context.output_directory))
    entries = [Entry(role.name, role.name, role, file, 1.0, 0) for role in Role]
    metrics = evaluate_entries(context, entries, threads=1)
    plot_path = context.output_directory / "headline.svg"
    plot_headline(metrics, "title", 40, "s", plot_path)
    assert "| **WINNER** | fp32 | 100% |" in format_table(metrics, "s")
    assert metrics[-1].test_gain.value == 0 < metrics[-1].test_ap
    assert "recommended model" in plot_path.read_text()


def test_memory_and_scoring_scripts_print_measurements(tiny_yaml, capsys):
    memory.main("search", str(tiny_yaml), "32", "4", "1")
    memory.main("assigner", "4", "64")
    scoring_cost.main(20, 3)
    assert capsys.readouterr().out.count("more at the peak") == 4
