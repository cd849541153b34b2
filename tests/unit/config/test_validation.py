"""An invalid option's error names the flag, the constraint and the value."""

import pytest

from rankcut.config.export_options import ExportOptions
from rankcut.config.settings import Settings
from rankcut.errors import InputError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"effort": 0.0}, "--effort must be in (0, 1000], got 0."),
        ({"effort": "1001"}, "--effort must be in (0, 1000], got 1001."),
        ({"effort": float("nan")}, "--effort must be in (0, 1000], got nan."),
        ({"trials": 0}, "--trials must be in [1, 2147483648), got 0."),
        ({"proxy_epochs": -0.5}, "--proxy-epochs must be in [0, 2147483648), got -0.5."),
        ({"max_drop": float("inf")}, "--max-drop must be a finite number, got inf."),
        ({"scope": "head"}, "--scope must be 'backbone', 'neck' or 'all', got 'head'."),
        ({"strategy": "best"}, "--strategy must be one of greedy, optuna, paper, got 'best'."),
        ({"strategy": "paper", "time": "1h"}, "--strategy paper does not accept --time."),
    ],
)
def test_invalid_search_option_is_described(values, expected):
    with pytest.raises(InputError) as error_info:
        Settings.from_dict({"demo": True} | values)
    assert str(error_info.value) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"opset": 9}, "--opset must be in [11, inf), got 9."),
        ({"imgsz": "1,2,3"}, "--imgsz must have at most 2 items, got ['1', '2', '3']."),
    ],
)
def test_invalid_export_option_is_described(values, expected):
    with pytest.raises(InputError) as error_info:
        ExportOptions.from_dict(values)
    assert str(error_info.value) == expected
