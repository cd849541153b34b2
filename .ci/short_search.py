"""Fine-tune a demo run's result, search from it and predict, on one Ultralytics version.

python short_search.py ULTRALYTICS_VERSION DEMO_RUN
"""

import sys
from pathlib import Path

import ultralytics

import rankcut
from rankcut.data import demo

expected_version, demo_run = sys.argv[1], Path(sys.argv[2])
assert ultralytics.__version__ == expected_version, ultralytics.__file__

data = demo.write_dataset(Path("data"), {"train": 64, "val": 24, "test": 24})
data.write_text(data.read_text().replace("disc", "circle"))  # a new class name forces fine-tuning
recipe = demo.RECIPE | {"epochs": 2, "warmup_epochs": 0, "lr0": 0.002}
settings = {"trials": 1, "proxy_epochs": 1, "final_epochs": 0, "max_drop": 100, "device": "cpu"}
result = rankcut.search(demo_run / "best/model.pt", data, out="search", recipe=recipe, **settings)
assert len(result.trials) > 1 and all(trial.checkpoint for trial in result.trials), result.trials

model = ultralytics.YOLO("search/best/model.pt")
[prediction] = model.predict("data/images/test/0.png", conf=0.001, verbose=False)
assert len(prediction.boxes)
