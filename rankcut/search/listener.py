"""The observer interface of a search."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankcut.runs.records import RunSetup, Trial


class Listener:
    """Receives the events of a search. Every method does nothing unless it is overridden."""

    def say(self, text: str) -> None:
        """Receive an informational message or a warning."""

    def ready(self, setup: RunSetup) -> None:
        """Receive the run's setup, once the baseline is scored and before the first trial."""

    def begin(self, activity: str) -> None:
        """Receive the description of an activity that is starting, which ends the previous one."""

    def progress(self, done: float) -> None:
        """Receive the completed fraction of the current activity, from 0 to 1."""

    def expect(self, seconds: float) -> None:
        """Receive a new estimate of the remaining time of the entire search."""

    def trial(self, trial: Trial) -> None:
        """Receive a finished trial. A resumed search also reports the trials that it loads."""
