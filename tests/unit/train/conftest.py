import pytest

from tests.support.small_model import build_small_worker_config


@pytest.fixture(scope="package")
def worker_config(data, tmp_path_factory):
    return build_small_worker_config(data, tmp_path_factory.mktemp("small"))
