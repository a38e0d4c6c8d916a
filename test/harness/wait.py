"""Waiting on a condition rather than for a time."""

import time


def wait_until(condition, what=None, *, timeout=60):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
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
