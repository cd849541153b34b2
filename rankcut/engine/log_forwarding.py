"""Route the `rankcut` logger's records to a callback."""

import contextlib
import logging
from collections.abc import Callable, Iterator


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextlib.contextmanager
def forward_logs(callback: Callable[[str], None]) -> Iterator[None]:
    """Send each message of level INFO or higher to `callback`, and to no other handler."""
    logger = logging.getLogger("rankcut")
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [], False
    logger.addHandler(_CallbackHandler(callback))
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
