"""What a snippet can call. Only the standard library, so that it changes nothing under test."""

import json
import time

PATIENCE_S = 120
REPORT = "report: "


def report(**values):
    """Hands values to the test, which finds them in `Result.values`."""
    print(REPORT + json.dumps(values, default=str), flush=True)


def wait_for(condition, timeout_s=PATIENCE_S / 2):
    """Polls until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {condition}")
        time.sleep(0.01)
    return result


def wait_for_dumps(count):
    import contprof

    wait_for(lambda: contprof.stats()["dumps"]["written"] >= count)
