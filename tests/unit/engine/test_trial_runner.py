import pytest

from rankcut.engine.trial_runner import compute_trial_key
from rankcut.files import compute_digest
from rankcut.search.evaluator import POLICY_VERSION, TrialKind, TrialRequest
from rankcut.space.changes import Change

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("kind", "suffix"), [(TrialKind.SWAP, [None, POLICY_VERSION]), (TrialKind.PAPER, [])]
)
def test_trial_key_includes_policy_version_unless_trained_from_scratch(kind, suffix):
    request = TrialRequest(kind, 0, (Change.parse("8=cib"),), steps=5)
    expected = compute_digest([kind.value, "baseline", ["8=cib"], 5, *suffix])
    assert compute_trial_key(request, "baseline") == expected
