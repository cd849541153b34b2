import itertools
import random

import pytest

from rankcut.search.evaluator import Move, MoveKind
from rankcut.search.planner import PlanOption, build_options, maximize_saving, to_plan

pytestmark = pytest.mark.quick


def test_moves_of_one_stage_have_joint_saving():
    block = Move("4=cib", MoveKind.BLOCK, 4, "4 block", 0.039)
    hidden = Move("4=hidden:8", MoveKind.HIDDEN, 4, "4 hidden", 0.064)
    width = Move("5=width:8", MoveKind.REDUCTION, 5, "5 width", 0.02)
    savings = {(block,): 0.039, (hidden,): 0.064, (block, hidden): 0.066}
    sensitivities = dict.fromkeys((block, hidden, width), 1.0)
    options = build_options(sensitivities, lambda plans: [savings[plan] for plan in plans])
    assert to_plan(maximize_saving(options, 2.5)) == (hidden, width)


@pytest.mark.parametrize("seed", range(5))
def test_maximize_saving_matches_exhaustive_search(seed):
    generator = random.Random(seed)
    groups = [
        [PlanOption(name, (), generator.random(), generator.random()) for _ in range(3)]
        for name in "abcd"
    ]
    best_saving = 0
    for combination in itertools.product(*([None, *group] for group in groups)):
        options = [option for option in combination if option]
        if sum(option.sensitivity for option in options) <= 1:
            best_saving = max(best_saving, sum(option.saving for option in options))
    selected = maximize_saving(list(itertools.chain(*groups)), 1)
    assert sum(option.saving for option in selected) == pytest.approx(best_saving, rel=2e-3)
