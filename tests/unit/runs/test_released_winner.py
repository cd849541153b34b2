import shutil

import pytest

from rankcut.runs.directory import RunDirectory
from tests.support.constants import RELEASED_RUNS


@pytest.mark.parametrize("version", [1, 2, 3])
def test_released_run_lists_winner_with_measured_ap_drop(version, tmp_path):
    shutil.unpack_archive(RELEASED_RUNS / f"format-{version}.zip", tmp_path)
    result = RunDirectory.open_existing(tmp_path).get_result()
    ap_drops = {alternative.trial: alternative.loss for alternative in result.curve}
    assert result.winner.number == 1
    assert ap_drops[1] == -result.winner.gain.value
