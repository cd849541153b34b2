import copy
import shutil

import pytest

from rankcut.errors import InputError
from rankcut.model.checkpoint import deserialize_network
from rankcut.runs.directory import RunDirectory
from rankcut.runs.journal import Journal
from rankcut.runs.migrations import migrate_run
from tests.support.constants import RELEASED_RUNS


def unpack_run(format_version, directory):
    shutil.unpack_archive(RELEASED_RUNS / f"format-{format_version}.zip", directory)
    return directory


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_migration_is_idempotent(format_version, tmp_path):
    run = RunDirectory(unpack_run(format_version, tmp_path))
    settings, entries = run.read_settings(), copy.deepcopy(run.journal.entries)
    migrate_run(settings, entries)
    assert (settings, entries) == (run.read_settings(), run.journal.entries)


def test_format_1_records_get_input_size_and_flops_at_it(tmp_path):
    run = RunDirectory(unpack_run(1, tmp_path))
    result = run.get_result()
    assert list(result.trials) == run.get_trials()
    assert {trial.imgsz for trial in result.trials} == {run.get_setup().teacher_imgsz} == {64}
    assert deserialize_network(run.read_serialized_network(result.winner)).arch.imgsz == 64
    # The archive has 1,442,201,600 and 716,492,800 FLOPs at 640 px, for 100 times the pixels.
    assert (result.baseline.flops, result.winner.flops) == (14_422_016, 7_164_928)
    for comparison in (result.confirmed, result.control):
        assert (comparison.before.imgsz, comparison.before.flops) == (64, 14_422_016)
        assert (comparison.after.imgsz, comparison.after.flops) == (64, 7_164_928)
    assert result.winner.divergence is None


def test_format_1_run_without_setup_is_rejected(tmp_path):
    journal_path = unpack_run(1, tmp_path) / "journal.jsonl"
    journal_path.write_text(journal_path.read_text().replace('{"key": "setup"', "{"))
    with pytest.raises(InputError, match="input size is corrupt"):
        RunDirectory(tmp_path)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("note", "expected_rejected"),
    [
        ("Fell back from trial 1: on the test images its AP is -4.00.", (1,)),
        ("Fell back from trial 1: it measures size=201kB.", ()),
    ],
)
def test_rejected_trials_are_read_from_notes(note, expected_rejected, tmp_path):
    run = RunDirectory(unpack_run(3, tmp_path))
    run.save_settings(run.read_settings() | {"budget": None, "max_drop": 3.0})
    journal = Journal(tmp_path / "journal.jsonl")
    record = journal.entries["result"]
    journal.put("result", record | {"winner": record["baseline"], "notes": [note]})

    result = RunDirectory(tmp_path).get_result()
    assert (result.max_drop, result.rejected) == (3.0, expected_rejected)
    curve_trials = {alternative.trial for alternative in result.curve}
    assert 0 in curve_trials
    assert not curve_trials & set(expected_rejected)
