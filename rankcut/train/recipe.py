"""Parse a recipe: the settings of Ultralytics' trainer, from any of its releases."""

from collections.abc import Mapping
from typing import Any

from ultralytics.cfg import get_cfg, smart_value
from ultralytics.utils import DEFAULT_CFG_DICT

from rankcut.errors import InputError
from rankcut.model.checkpoint import Checkpoint

# Ignored, so that an earlier run's args.yaml can be used as a recipe.
NON_RECIPE_KEYS = {
    "augmentations", "cfg", "data", "device", "distill_model", "exist_ok", "mode", "model", "name",
    "plots", "pretrained", "project", "resume", "save", "save_dir", "save_json", "save_period",
    "split", "task",
}  # fmt: skip
# Settings of releases since 8.0 that the current trainer no longer uses.
REMOVED_KEYS = {
    "boxes", "crop_fraction", "end2end", "fl_gamma", "half", "hide_conf", "hide_labels",
    "image_weights", "int8", "keras", "label_smoothing", "line_thickness", "min_memory",
    "save_hybrid", "v5loader",
}  # fmt: skip
# The trainer does not export this list, and validates the name only after loading the images.
OPTIMIZERS = ("auto", "SGD", "MuSGD", "Adam", "Adamax", "AdamW", "NAdam", "RAdam", "RMSprop")


def _migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the training settings, converted to the current release's semantics."""
    ignored_keys = NON_RECIPE_KEYS | REMOVED_KEYS
    recipe = {name: value for name, value in settings.items() if name not in ignored_keys}
    if settings.keys() & {"half", "end2end"}:
        # In those releases `nms` was an export option. Now `false` selects the one-to-one head.
        recipe.pop("nms", None)
    if recipe.get("multi_scale") is True:
        # It was a flag for 0.5 to 1.5 times the image size. Now it is the range's half-width.
        recipe["multi_scale"] = 0.5
    return recipe


def extract_recipe(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the recipe that `checkpoint` was trained with, with images cached in RAM.

    Class filters are omitted, because they have already been applied to the labels.
    """
    supported_keys = DEFAULT_CFG_DICT.keys() - {"classes", "single_cls", "quantize", "tile"}
    settings = _migrate_settings(checkpoint.train_args)
    recipe = {name: value for name, value in settings.items() if name in supported_keys}
    return recipe | {"cache": "ram"}


def _parse_value(value: Any) -> Any:
    """Parse a string as `yolo train` does. YAML reads None, 1e-3 and quoted numbers as strings."""
    return smart_value(value) if isinstance(value, str) else value


def parse_recipe(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated training settings, or raise `InputError`."""
    recipe = {name: _parse_value(value) for name, value in _migrate_settings(settings).items()}
    if unknown := [str(name) for name in recipe if name not in DEFAULT_CFG_DICT]:
        raise InputError(
            f"The recipe's {unknown[0]!r} is not an Ultralytics training setting. "
            "Check its spelling."
        )
    if recipe.get("single_cls") or recipe.get("classes") is not None:
        raise InputError(
            "A recipe cannot merge or filter classes. Change the dataset's labels instead."
        )
    if recipe.get("cache") == "disk":
        raise InputError(
            "`cache: disk` would write into the dataset. Use `cache: ram` or `cache: false`."
        )
    if recipe.get("tile"):
        raise InputError(
            "The recipe's `tile` trains on tiles, but rankcut evaluates full images. Remove it."
        )
    optimizer = str(recipe.get("optimizer", "auto"))
    if optimizer.lower() not in map(str.lower, OPTIMIZERS):
        raise InputError(
            f"The recipe's optimizer {optimizer!r} is unknown. Use one of {', '.join(OPTIMIZERS)}."
        )
    try:
        parsed = get_cfg(overrides=dict(recipe))
    except (TypeError, ValueError) as error:
        raise InputError(f"The recipe is not valid: {error}") from error
    if parsed.quantize == 8:
        raise InputError(
            f"The recipe's `quantize: {recipe['quantize']}` selects quantization-aware training, "
            "whose ranges pruning invalidates. Remove it, and use --runtime with --precision int8."
        )
    return {name: getattr(parsed, name) for name in recipe}
