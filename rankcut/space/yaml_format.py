"""rankcut's extensions to the format of Ultralytics' model yaml.

A row such as `[-1, 2, rankcut.C2f, [64, True, {block: dual}]]` is a stock `C2f` row whose last
argument lists edits. Plain Ultralytics fails on the module name, so it never builds a wrong model.
"""

from typing import Any

type YamlRow = list[Any]  # [from, repeats, module, args]

MODULE_PREFIX = "rankcut."
# Appended to a module name, so that the KeyError of plain Ultralytics states the fix.
IMPORT_HINT = " (needs `import rankcut` first)"
FORMAT_KEY = "rankcut"
STRIDE_KEY = "max_stride"  # the backbone's stride, where it exceeds that of every detection level


def get_stock_module_name(module: str) -> str:
    return module.removeprefix(MODULE_PREFIX).removesuffix(IMPORT_HINT)


def split_row(yaml_row: YamlRow) -> tuple[YamlRow, dict[str, Any]]:
    """Return the stock row and the edits that `yaml_row` consists of."""
    sources, repeats, module, args = yaml_row
    if not module.startswith(MODULE_PREFIX):
        return yaml_row, {}
    return [sources, repeats, get_stock_module_name(module), args[:-1]], dict(args[-1])
