import pytest

import rankcut
from rankcut.errors import InputError
from rankcut.runs.directory import RUN_FORMAT_VERSION, RunDirectory

pytestmark = pytest.mark.quick


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "run.json").write_text(f'{{"format": {RUN_FORMAT_VERSION + 1}, "settings": {{}}}}')
    with pytest.raises(InputError, match="newer rankcut"):
        rankcut.report(tmp_path)


def test_lock_is_exclusive_until_released(tmp_path):
    with (
        RunDirectory.open_locked(tmp_path),
        pytest.raises(InputError, match="Another process"),
        RunDirectory.open_locked(tmp_path),
    ):
        pass
    with RunDirectory.open_locked(tmp_path) as run:
        assert not run.has_started
