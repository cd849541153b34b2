"""Validate a dataclass of options with pydantic, and report errors by command-line flag."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rankcut.errors import InputError

RANGE_ERROR_TYPES = ("greater_than", "greater_than_equal", "less_than", "less_than_equal")


def parse_options[T](options_class: type[T], values: dict[str, Any]) -> T:
    """Build `options_class` from `values`, or raise InputError for the first invalid value."""
    adapter = TypeAdapter(options_class)
    try:
        return adapter.validate_python(values)
    except ValidationError as error:
        details = error.errors()[0]
    name, value = str(details["loc"][0]), details["input"]
    if details["type"] in RANGE_ERROR_TYPES:
        constraint = f"be in {_format_range(adapter.json_schema()['properties'][name])}"
        received = str(value).removesuffix(".0")
    else:
        constraint = _extract_constraint(details["msg"])
        received = repr(value)
    raise InputError(f"{format_flag(name)} must {constraint}, got {received}.")


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _format_range(field_schema: Mapping[str, Any]) -> str:
    """Return the bounds in a field's JSON schema as an interval, such as "(0, 1000]"."""
    bounds = field_schema.get("anyOf", [field_schema])[0]  # an optional field lists null last
    if "minimum" in bounds:
        lower = f"[{bounds['minimum']}"
    else:
        lower = f"({bounds.get('exclusiveMinimum', '-inf')}"
    if "maximum" in bounds:
        upper = f"{bounds['maximum']}]"
    else:
        upper = f"{bounds.get('exclusiveMaximum', 'inf')})"
    return f"{lower}, {upper}"


def _extract_constraint(message: str) -> str:
    """Reduce pydantic's "Input should be a valid integer, unable to ..." to its constraint."""
    match = re.match(r"\w+ should (.+?)(, unable|, got| after validation|$)", message)
    return match[1] if match else f"be valid ({message})"
