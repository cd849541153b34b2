"""Properties of seeded random plans from the search space."""

import random
from functools import cache

import pytest
import torch
import yaml
from ultralytics.nn.tasks import DetectionModel

from rankcut.model.checkpoint import read_arch
from rankcut.model.network import Network
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.changes import Change, apply_plan
from rankcut.space.search_space import SearchSpace
from rankcut.space.yaml_config import parse_arch, serialize_arch
from rankcut.space.yaml_export import to_yaml
from rankcut.space.yaml_format import MODULE_PREFIX
from tests.support.models import FULL_SEARCH_SPACE, NANO_MODELS, get_parameter_shapes

pytestmark = pytest.mark.parametrize("name", NANO_MODELS)

read_cached_arch = cache(read_arch)
list_cached_changes = cache(SearchSpace.list_changes)


def sample_plan(arch, seed, space=FULL_SEARCH_SPACE):
    changes = random.Random(seed).sample(list_cached_changes(space, arch), 12)
    return tuple({change.exclusion_group: change for change in changes}.values())


@pytest.mark.quick
def test_every_listed_change_round_trips_through_text(name):
    changes = list_cached_changes(FULL_SEARCH_SPACE, read_cached_arch(name))
    assert changes
    assert [Change.parse(str(change)) for change in changes] == changes


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(4))
def test_random_plan_round_trips_through_yaml(name, seed):
    parent = read_cached_arch(name)
    arch = apply_plan(parent, sample_plan(parent, seed))
    assert parse_arch(yaml.safe_load(to_yaml(arch, {0: "a: note"}))) == arch
    assert all(width % 8 == 0 for index, width in arch.channels.items() if index >= 0)


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(3))
def test_random_stock_plan_has_only_stock_rows(name, seed):
    space = SearchSpace(stock=True)
    parent = read_cached_arch(name)
    arch = space.apply_plan(parent, sample_plan(parent, seed, space))
    _, rows_text = to_yaml(arch, {}).split("backbone")
    assert MODULE_PREFIX not in rows_text


@pytest.mark.parametrize("seed", range(4))
def test_random_plan_builds_and_can_be_pruned_again(name, seed):
    parent = read_cached_arch(name)
    plan = sample_plan(parent, seed)
    arch = apply_plan(parent, plan)
    child = CandidateBuilder(Network(parent)).build_candidate(plan)
    model = DetectionModel(serialize_arch(arch), verbose=False)
    assert get_parameter_shapes(child) == get_parameter_shapes(model)

    pruning_plan = sample_plan(arch, seed, SearchSpace(("widths", "depth")))
    grandchild = CandidateBuilder(child).build_candidate(pruning_plan)
    assert grandchild(torch.rand(1, 3, 64, 64)).boxes.isfinite().all()
