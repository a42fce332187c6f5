"""What a snippet can call. Importing it loads only the standard library."""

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


def dump_when(condition, work=lambda: time.sleep(0.05)):
    """Repeats `work` until a dump meets the condition, and leaves only that dump."""
    import contprof
    from support.dump_file import read_dump

    def attempt():
        work()
        path = contprof.dump()
        return path if condition(read_dump(path)) else path.unlink()

    return wait_for(attempt)
