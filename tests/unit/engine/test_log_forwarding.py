import logging

import pytest

from rankcut.engine.log_forwarding import forward_logs

pytestmark = pytest.mark.quick


def test_messages_reach_only_innermost_callback(caplog):
    logger = logging.getLogger("rankcut.engine.worker")
    outer, inner = [], []
    with forward_logs(outer.append):
        with forward_logs(inner.append):
            logger.info("batch of %d", 4)
        logger.info("50% done")
        logger.debug("hidden")
    logger.warning("after")
    assert (outer, inner, caplog.messages) == (["50% done"], ["batch of 4"], ["after"])
