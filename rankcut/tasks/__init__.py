"""The task registry. To add a task, add a module to this package and an entry to `TASKS`."""

from rankcut.tasks.detect import DETECT
from rankcut.tasks.obb import OBB
from rankcut.tasks.pose import POSE
from rankcut.tasks.segment import SEGMENT
from rankcut.tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (DETECT, SEGMENT, POSE, OBB)}
