"""Waiting on a condition rather than for a time."""

import os
import time

# Multiplies the timeouts, for a server that has been slowed on purpose.
PATIENCE = int(os.environ.get("KAFKASTREAM_PATIENCE", "1"))


def wait_until(condition, what=None, *, timeout=60):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    timeout *= PATIENCE
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"waited {timeout} s for {what or 'a condition'}; it last gave {result!r}"
            )
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
