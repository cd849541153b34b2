"""Describe the keys that a run directory stores, without using rankcut's readers."""

import json

# The keys below these depend on the model or the dataset.
DATA_KEYS = {"config", "train_args", "class_ap", "class_gain", "class_recall", "class_recall_gain"}


def list_key_paths(value):
    """Return the dotted path of every key in a JSON value."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item)}
    if not isinstance(value, dict):
        return set()
    paths = set(value)
    for key in value.keys() - DATA_KEYS:
        paths |= {f"{key}.{path}" for path in list_key_paths(value[key])}
    return paths


def describe_stored_keys(run_path):
    """Return the key paths of run.json, result.json and each kind of journal entry."""
    paths = {
        name: list_key_paths(json.loads((run_path / name).read_text()))
        for name in ("run.json", "result.json")
    }
    for line in (run_path / "journal.jsonl").read_text().splitlines():
        entry = json.loads(line)
        kind = entry["key"].split()[0]
        paths.setdefault("journal line", set()).update(entry)
        if kind in ("damage", "result", "settings"):  # keyed by change, or a copy of a file
            paths[kind] = set()
        else:
            paths.setdefault(kind, set()).update(list_key_paths(entry["value"]))
    return {name: ", ".join(sorted(keys)) for name, keys in paths.items()}
